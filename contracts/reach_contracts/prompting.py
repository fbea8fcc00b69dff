"""Results as a language model should read them: short, valid JSON, and honest about what was left out."""

from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json, to_jsonable_python

from reach_contracts.status import NextAction

if TYPE_CHECKING:
    from reach_contracts.answers import Result

MAX_CHARS = 20_000
FEWEST_CHARS = 200
_CHARS_PER_ITEM = 40
# What a model needs in order to go on. These are never cut.
_WHOLE = ("status", "next_action", "task_id", "truncated")
_MENTIONED = ("confidence", "needs_confirmation", "fallback_for", "replayed", "warnings")
_UNKNOWN = "The call started and may have had its effect. Do not make it again: tell the user."


def for_model(result: "Result", max_chars: int = MAX_CHARS, **more: Any) -> str:
    """`more` adds fields. A result that was cut names its task, if it has one, since the whole is there."""
    if max_chars < FEWEST_CHARS:
        raise ValueError(f"max_chars must be at least {FEWEST_CHARS}, to leave room for the status.")
    shown = _shown(result) | more
    text = _text(shown)
    if len(text) <= max_chars:
        return text
    if result.task_id:
        shown["task_id"] = result.task_id
    shown["truncated"] = f"cut from {len(text):,} characters"
    return _fitted(to_jsonable_python(shown), max_chars)


def _shown(result: "Result") -> dict[str, Any]:
    shown: dict[str, Any] = {"status": result.status.value}
    if error := result.error:
        # Whether to risk a second effect is a person's decision.
        is_unknown = error.next_action is NextAction.CONFIRM_RETRY
        shown["error"] = _UNKNOWN if is_unknown else error.message
        shown["next_action"] = (NextAction.GIVE_UP if is_unknown else error.next_action).value
        if error.problems:
            shown["problems"] = [{"pointer": p.pointer, "message": p.message} for p in error.problems]
        if error.retry_after_ms is not None:
            shown["retry_after_ms"] = error.retry_after_ms
    elif not result.ok:
        shown["next_action"] = NextAction.WAIT.value
    if result.task_id and not result.ok:
        shown["task_id"] = result.task_id
    if result.data is not None:
        shown["data"] = result.data
    if result.members:
        shown["members"] = [_shown(member) for member in result.members]
    for name in _MENTIONED:
        if (value := getattr(result, name)) is not None:
            shown[name] = value
    return shown


def _text(value: Any) -> str:
    return to_json(value).decode()


def _fitted(shown: dict[str, Any], max_chars: int) -> str:
    """The most generous cut that fits. Every string and collection gets the same allowance."""
    whole = {name: shown[name] for name in _WHOLE if name in shown}
    best, low, high = _text(whole), 0, max_chars * _CHARS_PER_ITEM
    while low <= high:
        allowance = (low + high) // 2
        try:
            cutter = _Cutter(allowance, max_chars)
            text = _text({name: each if name in whole else cutter.cut(each) for name, each in shown.items()})
        except OverflowError:
            text = None
        if text is not None and len(text) <= max_chars:
            best, low = text, allowance + 1
        else:
            high = allowance - 1
    return best


class _Cutter:
    """Gives up, with OverflowError, as soon as what it has kept cannot fit."""

    def __init__(self, allowance: int, room: int) -> None:
        self._chars = allowance
        self._items = allowance // _CHARS_PER_ITEM
        self._room = room

    def cut(self, value: Any) -> Any:
        self._room -= 2 + (min(len(value), self._chars) if isinstance(value, str) else 0)
        if self._room < 0:
            raise OverflowError
        if isinstance(value, str) and len(value) > self._chars + _CHARS_PER_ITEM:
            return f"{value[: self._chars]}… ({len(value) - self._chars:,} more characters)"
        if isinstance(value, list):
            left = len(value) - self._items
            return [*map(self.cut, value[: self._items]), *([f"… ({left:,} more items)"] if left > 0 else ())]
        if isinstance(value, dict):
            # A record's fields say more than a list's later items do.
            kept = {name: self.cut(each) for name, each in islice(value.items(), self._items * 8)}
            return kept | ({"…": f"{len(value) - len(kept):,} more fields"} if len(kept) < len(value) else {})
        return value
