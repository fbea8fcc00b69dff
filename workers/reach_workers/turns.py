"""The order in which a stage begins its envelopes."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")
SLICE = 32
# Begun envelopes run on the next turn of the loop, their messages are framed on the one after, then written.
LOOP_TURNS_A_SLICE = 3


class Turns(Generic[Item]):
    """Senders take turns, a slice at a time, so nobody waits behind another's burst.

    A slice's messages leave before the next slice begins. The next process then works on one while this one
    works on the other, where a whole burst would keep only one of them busy at a time.
    """

    def __init__(self, begin: Callable[[Item], object]) -> None:
        self._begin = begin
        self._lines: dict[str | None, deque[Item]] = {}
        self._is_serving = False

    def add(self, sender: str | None, items: Iterable[Item]) -> None:
        self._lines.setdefault(sender, deque()).extend(items)
        if not self._is_serving:
            self._serve(0)

    def clear(self) -> None:
        self._lines.clear()

    def _serve(self, turns_to_wait: int) -> None:
        if not turns_to_wait:
            room = SLICE
            while room and self._lines:
                line = self._lines.pop(sender := next(iter(self._lines)))
                while room and line:
                    self._begin(line.popleft())
                    room -= 1
                if line:
                    self._lines[sender] = line
            self._is_serving = not room
            turns_to_wait = LOOP_TURNS_A_SLICE
        if self._is_serving:
            asyncio.get_running_loop().call_soon(self._serve, turns_to_wait - 1)
