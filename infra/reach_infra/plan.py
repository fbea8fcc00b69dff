"""What the supervisor is told to run. It travels on stdin, because it holds passwords."""

from enum import IntEnum
from pathlib import Path

from pydantic import BaseModel, Field

from reach_infra.probes import Probe
from reach_infra.processes import ProcessId


class Stage(IntEnum):
    """Processes start in this order, each stage once the one before is ready, and stop in reverse."""

    PORT_MAPPER = 0
    SERVERS = 1
    POOLS = 2


class ProcessSpec(BaseModel):
    name: str
    stage: Stage
    command: list[str]
    env: dict[str, str] = Field(repr=False)
    probe: Probe = Field(discriminator="kind", repr=False)
    start_timeout_s: float = 120
    stop_timeout_s: float = 35
    """How long after SIGTERM it is killed. Pools drain for up to 30 s."""


class Plan(BaseModel):
    home: Path
    processes: list[ProcessSpec]
    addresses: dict[str, str]
    owner: ProcessId | None
    """The stack ends when this process does."""
