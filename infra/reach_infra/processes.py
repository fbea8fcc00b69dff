"""Name a process so that a later run can signal it, and never a stranger that was given the same pid."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel

POLL_S = 0.03


def start_mark(pid: int) -> str | None:
    """When the process started, or `None` if it has ended."""
    try:
        if sys.platform == "linux":
            # psutil's start time moves whenever the clock is set; ticks since boot do not.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
            state, threads, ticks = fields[0], int(fields[17]), fields[19]
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            # A killed process shows as a zombie while its other threads still hold its ports and files.
            return None if state in "ZX" and threads <= 1 else f"{boot}/{ticks}"
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except (OSError, IndexError, psutil.Error):
        return None


class ProcessId(BaseModel, frozen=True):
    pid: int
    started: str | None

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        return cls(pid=pid, started=start_mark(pid))

    def alive(self) -> bool:
        return self.started is not None and start_mark(self.pid) == self.started

    def send(self, number: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def kill_group(leader: int) -> None:
    """Every supervised process leads a group, which also holds whatever it started."""
    # macOS answers EPERM for a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def stop(processes: Sequence[ProcessId], timeout_s: float) -> None:
    """Ask these group leaders to end, and kill what remains of their groups."""
    running = [process for process in processes if process.alive()]
    for process in running:
        process.send(signal.SIGTERM)
        process.send(signal.SIGCONT)
    deadline = time.monotonic() + timeout_s
    while running:
        time.sleep(POLL_S)
        for process in list(running):
            ended = not process.alive()
            if ended or time.monotonic() > deadline:
                kill_group(process.pid)
            if ended:
                running.remove(process)
