"""Parameters and answers of the control methods for sessions, feedback and the digest."""

from typing import Any

from pydantic import Field

from reach_contracts.requests import EpochMs, Key
from reach_contracts.wire import Model, StrictModel

SUMMARY_CHARS = 200
LESSON_CHARS = 2_000
DIGEST_WAIT_MS = 60_000


class TurnSummary(Model):
    id: str
    at: int
    capability_id: str
    status: str
    summary: str = Field(max_length=SUMMARY_CHARS)


class Turn(TurnSummary):
    """One call of a session, with its secrets masked."""

    elapsed_ms: float = 0
    params: Any = None
    result: Any = None
    cut: list[str] = Field(default_factory=list)
    """Which of `params` and `result` were too long. Those hold the start of their JSON text."""


class Recall(Model):
    """A session, small enough for a prompt. `str()` gives it as text."""

    latest: Turn | None = None
    turns: list[TurnSummary] = Field(default_factory=list)
    """Oldest first, ending with the latest. Turns that have faded are left out."""
    complete: bool = True
    """False if the broker is behind with its records, so that the last calls may be missing."""

    def __str__(self) -> str:
        lines = [f"[{turn.id}] {turn.summary}" for turn in self.turns]
        if self.latest:
            lines.append(f"Latest: {self.latest.model_dump_json(include={'status', 'result'})}")
        return "\n".join(lines)


class TurnRef(StrictModel):
    turn_id: Key


class Feedback(StrictModel):
    query: str = Field(max_length=LESSON_CHARS, pattern=r"\S")
    capability_id: str = Field(max_length=300)
    helpful: bool = True
    """False makes the query a counter-example."""


class CommonFailure(Model):
    capability: str
    status: str
    count: int
    calls: int
    """All of the capability's calls and refused proposals that week."""
    when: str
    """The part of the week that had the most of them, such as `Monday mornings`."""
    repair: str | None = None
    """What most often worked afterwards."""


class WeeklyDigest(Model):
    week: str
    """An ISO week, such as 2027-W01."""
    at: int
    partial: bool = False
    """Whether it was made before the week was over."""
    failures: list[CommonFailure] = Field(default_factory=list)
    """The commonest first, among the capabilities that the reader may call or owns."""


class DigestQuery(StrictModel):
    week: str | None = Field(default=None, pattern=r"^(\d{4}-W\d\d|current)$")
    """Without one, the latest digest or, before the first, the current week so far."""


class DigestWait(StrictModel):
    after: EpochMs
    """The `at` of the last digest seen."""
