"""A capability's concurrency limit.

- Awaited calls go before tasks, and tasks leave some slots free, so a backlog delays no awaited call.
- A call that waits on a nested call lends its slot to calls deeper in a chain. The deepest waiting call
  therefore always finds a slot, and chains cannot deadlock.
"""

import asyncio
from collections import deque
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Holder:
    hop: int
    is_task: bool
    nested_calls: int = 0


class Slots:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.task_limit = max(1, limit - max(1, limit // 4))
        self._holders: set[Holder] = set()
        self._waiting: dict[int, deque[tuple[Holder, asyncio.Future[None]]]] = {}

    def take(self, holder: Holder) -> asyncio.Future[None] | None:
        """None if the slot is taken at once, else a future to wait on. Either way, `release` it."""
        if not self._waiting and self._has_room(holder):
            self._holders.add(holder)
            return None
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(0 if holder.is_task else holder.hop, deque()).append((holder, turn))
        self._admit()
        return turn

    def release(self, holder: Holder) -> None:
        self._holders.discard(holder)
        if self._waiting:
            self._admit()

    def nested(self, holder: Holder, change: int) -> None:
        holder.nested_calls += change
        self._admit()

    def _has_room(self, holder: Holder) -> bool:
        if len(self._holders) < self.limit:
            return True
        lending = sum(other.nested_calls > 0 and other.hop < holder.hop for other in self._holders)
        return len(self._holders) - lending < self.limit

    def _admit(self) -> None:
        for priority in sorted(self._waiting, reverse=True):
            line = self._waiting[priority]
            while line and (line[0][1].done() or self._has_room(line[0][0])):
                holder, turn = line.popleft()
                if not turn.done():
                    self._holders.add(holder)
                    turn.set_result(None)
            if not line:
                del self._waiting[priority]
