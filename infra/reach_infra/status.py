"""What a stack is doing. The supervisor writes it on every change, and everyone else reads it."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from reach_infra.plan import Stage
from reach_infra.processes import ProcessId


class ProcessStatus(BaseModel):
    name: str
    pid: int | None
    """`None` while it is held, or waiting to be started."""
    ready: bool
    held: bool
    restarts: int
    """How often it has died unasked."""
    log: Path


class StackStatus(BaseModel):
    home: Path
    running: bool = False
    """Whether the supervisor is alive."""
    ready: bool = False
    """Whether every process is serving."""
    supervisor_pid: int | None = None
    addresses: dict[str, str] = {}
    """URLs, without user names or passwords."""
    processes: list[ProcessStatus] = []
    """With no supervisor, only those that a killed one left behind."""

    def process(self, name: str) -> ProcessStatus:
        for process in self.processes:
            if process.name == name:
                return process
        raise KeyError(name)


class Entry(BaseModel):
    name: str
    stage: Stage
    process: ProcessId | None
    ready: bool
    held: bool
    restarts: int
    stop_timeout_s: float


class Report(BaseModel):
    """The content of the status file."""

    supervisor: ProcessId
    addresses: dict[str, str]
    entries: list[Entry]
    started: bool
    """Whether every process has been ready at once."""
    stopping: bool
    failure: str | None

    @classmethod
    def read(cls, path: Path) -> "Report | None":
        try:
            return cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            # Only a power cut tears this file, and that ends the processes too.
            return None
