"""How a control method is declared."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from pydantic import BaseModel

from reach_contracts import ids
from reach_workers.stage import Incoming

if TYPE_CHECKING:
    from reach_workers.control.pool import ControlPool

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
ANSWERED_LATER = object()
"""Returned by a method whose answer another worker will send."""


@dataclass(frozen=True)
class Method:
    params: type[BaseModel]
    handle: Callable[[Incoming, Any], Awaitable[Any]]
    operator_only: bool
    audited: bool


def method(name: str, *, operator_only: bool = False, audited: bool = False) -> Callable[[Handler], Handler]:
    """Marks `async def handler(self, incoming, params: Model)`. What it returns is the result's `data`.

    A refusal is always audited. With `audited`, a success is too.
    """

    def mark(handler: Handler) -> Handler:
        handler.__dict__["control_method"] = (name, operator_only, audited)
        return handler

    return mark


class Service:
    """A group of control methods. The pool finds every subclass in this package."""

    def __init__(self, pool: "ControlPool") -> None:
        self.pool = pool
        self.view = pool.view

    async def prepare(self) -> None:
        """Runs before the pool takes any message."""

    def methods(self) -> dict[str, Method]:
        found = {}
        for attribute, function in inspect.getmembers(
            type(self), lambda each: hasattr(each, "control_method")
        ):
            name, operator_only, audited = function.control_method
            params = get_type_hints(function)["params"]
            found[name] = Method(params, getattr(self, attribute), operator_only, audited)
        return found

    def matching(self, glob: str) -> list[str]:
        return [
            capability_id for capability_id in self.view.capabilities if ids.glob_covers(glob, capability_id)
        ]


def acting_on(incoming: Incoming, target: str) -> None:
    """Name, in the audit record, what a method acts on."""
    incoming.notes = {**incoming.notes, "target": target[:1_000]}
