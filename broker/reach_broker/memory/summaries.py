"""One line for a turn of a session."""

import json
from typing import Any

from pydantic import BaseModel, Field

from reach_broker.memory.llm import LanguageModel
from reach_contracts import ids
from reach_contracts.memory import SUMMARY_CHARS, Turn

MODEL_SECONDS = 4
_VALUE_CHARS = 40
_TASK = (
    f"Summarise this tool call and its outcome in at most {SUMMARY_CHARS} characters, in its own language."
)


class _Summary(BaseModel):
    summary: str = Field(pattern=r"\S")


def shortened(text: str, most: int) -> str:
    """On one line."""
    text = " ".join(text[: 4 * most].split()) + ("…" if len(text) > 4 * most else "")
    return text if len(text) <= most else f"{text[: most - 1]}…"


def summary_of(capability_id: str, status: str, params: Any, result: Any) -> str:
    call = f"{shortened(ids.path_of(capability_id), 70)}({shortened(_fields(params), 60)})"
    return shortened(f"{call} -> {_fields(result) or 'ok' if status == 'ok' else status}", SUMMARY_CHARS)


async def model_summary(model: LanguageModel, turn: Turn) -> str | None:
    shown = turn.model_dump(include={"capability_id", "status", "params", "result"})
    reply = await model.ask(_TASK, shown, _Summary, MODEL_SECONDS)
    return shortened(reply.summary, SUMMARY_CHARS) if reply else None


def _fields(value: Any) -> str:
    """Each field gets a share, so that one long text does not push the others out."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={shortened(_text(each), _VALUE_CHARS)}" for name, each in value.items())
    if isinstance(value, list):
        return f"{len(value)} items: {_text(value[:10])}"
    return "" if value is None else _text(value)


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
