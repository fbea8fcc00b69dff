"""Answers that a test has lined up."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from agent_reach.provider.signals import ToolError
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.status import Status


class Script:
    """Each name, or glob of names, has a list of answers. They are given in turn, and the last repeats."""

    def __init__(self, how_to_add: str) -> None:
        self._how_to_add = how_to_add
        self._answers: dict[str, list[Any]] = {}

    def add(self, glob: str, answers: tuple[Any, ...]) -> None:
        if not answers:
            raise TypeError("Give at least one answer: data, a Status, a Result, or a function.")
        self._answers.pop(glob, None)
        self._answers[glob] = list(answers)

    def covers(self, name: str) -> bool:
        return bool(self._lined_up(name))

    def peek(self, name: str) -> Result | None:
        """The next answer, if it is known without running a function."""
        answer = self._required(name)[0]
        return None if callable(answer) else _result_of(answer)

    def take(self, name: str, params: Mapping[str, Any]) -> Result:
        answers = self._required(name)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        try:
            return _result_of(answer(**params) if callable(answer) else answer)
        except ToolError as refusal:
            return Result.of(Status.TOOL_ERROR, refusal.message)
        except ValueError as error:
            # The agent takes a ValueError for a request that cannot be sent, which would hide this one.
            raise AssertionError(f"The scripted answer for {name} failed.") from error

    def _lined_up(self, name: str) -> list[Any]:
        """The script that was added last wins."""
        matching = (
            answers for glob, answers in reversed(self._answers.items()) if ids.glob_covers(glob, name)
        )
        return next(matching, [])

    def _required(self, name: str) -> list[Any]:
        if answers := self._lined_up(name):
            return answers
        raise AssertionError(f"Nothing is scripted for {name}. Add: agent.{self._how_to_add}({name!r}, ...)")


def _result_of(answer: Any) -> Result:
    if isinstance(answer, Result):
        return answer.model_copy(deep=True)
    return Result.of(answer) if isinstance(answer, Status) else Result(data=to_jsonable_python(answer))
