"""Jobs that ride along in a pool, off the path of any call. Each module here is found by itself."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, ClassVar, TypeVar

from reach_contracts.audit import AckEvent

if TYPE_CHECKING:
    from reach_workers.pool import Pool

Found = TypeVar("Found")


class Extension:
    """Every pool imports every extension, so one with heavy dependencies imports them when it is made."""

    pools: ClassVar[tuple[str, ...] | None] = None
    """The pools that it runs in. None is all of them."""

    def __init__(self, pool: "Pool") -> None:
        self.pool = pool

    async def prepare(self) -> None:
        """Runs once MongoDB answers, before any message is taken. It is repeated if MongoDB fails."""

    async def stored(self, events: list[AckEvent], repeats: set[int]) -> None:
        """In the ack pool: these events are in the audit. Those at the positions in `repeats` were before.

        If it raises a MongoDB error, the events come again.
        """

    async def stopped(self) -> None:
        """Runs once, after the drain."""


def subclasses_in(package: str, base: type[Found]) -> list[type[Found]]:
    """The subclasses of `base` that a package's own modules define."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    return [
        found
        for module in modules
        for found in vars(importlib.import_module(module.name)).values()
        if isinstance(found, type) and issubclass(found, base) and found.__module__ == module.name
    ]
