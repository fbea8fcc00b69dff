"""Timeouts that are nearly always cancelled. Those that end together share one timer of the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

STEP_MS = 10
Owner = TypeVar("Owner")
Alarm = dict[Any, Callable[[Any], object]]
"""`alarm.pop(owner, None)` cancels it."""


class Alarms:
    def __init__(self) -> None:
        self._steps: dict[int, Alarm] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def set(self, owner: Owner, milliseconds: float, ring: Callable[[Owner], object]) -> Alarm:
        """It rings up to one step late, and never early."""
        loop = self._loop = self._loop or asyncio.get_running_loop()
        step = int(loop.time() * 1000 + milliseconds + 1) // STEP_MS + 1
        alarm = self._steps.get(step)
        if alarm is None:
            alarm = self._steps[step] = {}
            loop.call_at(step * STEP_MS / 1000, self._ring, step)
        alarm[owner] = ring
        return alarm

    def _ring(self, step: int) -> None:
        alarm = self._steps.pop(step)
        while alarm:
            owner, ring = alarm.popitem()
            ring(owner)
