"""A capability as its provider holds it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from agent_reach.provider.context import CallContext
from agent_reach.provider.slots import Slots
from reach_contracts.capability import CapabilitySpec


@dataclass(eq=False)
class Served:
    spec: CapabilitySpec
    function: Callable[..., Any]
    arguments: Callable[[dict[str, Any], Callable[[], CallContext]], dict[str, Any]]
    is_async: bool
    is_generator: bool
    concurrency: int
    register: bool = True
    slots: Slots = field(init=False)

    def __post_init__(self) -> None:
        if self.concurrency < 1:
            raise ValueError("concurrency is at least 1")
        self.slots = Slots(self.concurrency)
