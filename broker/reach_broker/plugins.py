"""Validation plug-ins, found under the entry point group `agent_reach.validators`."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from typing import Any

from agent_reach.logs import get_logger, where
from reach_contracts import limits
from reach_contracts.answers import Refusal
from reach_contracts.plugins import CallToCheck
from reach_contracts.status import Status

log = get_logger(__name__)
GROUP = "agent_reach.validators"
TIMEOUT_SECONDS = 2


class Validators:
    def __init__(self) -> None:
        """A plug-in that cannot be loaded stops the pool, which must not serve without it."""
        found = sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
        self._plugins: dict[str, Callable[[CallToCheck], Any]] = {entry.name: entry.load() for entry in found}
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="validator")

    def __bool__(self) -> bool:
        return bool(self._plugins)

    async def check(self, call: CallToCheck) -> None:
        for name, plugin in self._plugins.items():
            # Its own copy, so that what runs is what was validated.
            own = copy.deepcopy(call)
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    if inspect.iscoroutinefunction(plugin):
                        objection = await plugin(own)
                    else:
                        objection = await asyncio.get_running_loop().run_in_executor(
                            self._threads, plugin, own
                        )
                if objection is not None and not isinstance(objection, str):
                    raise TypeError("a validator returns None or a reason")
            except (Exception, SystemExit) as error:
                log.error("validator_failed", validator=name, trace_id=call.trace_id, **where(error))
                raise Refusal(
                    Status.DENIED, f"The validator '{name}' failed, so the call is refused."
                ) from None
            if objection is not None:
                raise Refusal(Status.DENIED, f"Refused by '{name}': {objection[: limits.MESSAGE_CHARS]}")
