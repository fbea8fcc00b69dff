"""The process that keeps a stack running: `python -m reach_infra.supervisor`, with a `Plan` on stdin.

- One loop compares what runs with what should run. Signals only wake it: SIGCHLD for a death, SIGUSR1 for
  a changed hold file, SIGTERM to stop.
- The status file names every live child, so that they can be found if this process is killed.
- Until everything has been ready once, any death fails the start. After that, whatever dies is restarted.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from types import FrameType

import structlog

from agent_reach.home import write_private
from reach_infra import logs
from reach_infra.child import Child
from reach_infra.layout import Layout
from reach_infra.plan import Plan
from reach_infra.processes import ProcessId
from reach_infra.status import Report

log = structlog.get_logger()

NAME = "supervisor"
BUSY_TICK_S = 0.05
IDLE_TICK_S = 1.0


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._layout = Layout(plan.home)
        self._children = [Child(spec, self._layout) for spec in plan.processes]
        self._id = ProcessId.of(os.getpid())
        self._started = False
        self._stopping = False
        self._failure: str | None = None
        self._published: Report | None = None

    def run(self) -> None:
        wakeups = self._listen_for_signals()
        while not self._stopping or any(child.running for child in self._children):
            self._step(time.monotonic())
            settled = all(not child.running if child.held else child.ready for child in self._children)
            tick_s = IDLE_TICK_S if settled and not self._stopping else BUSY_TICK_S
            if select.select([wakeups], [], [], tick_s)[0]:
                os.read(wakeups, 4096)
        self._publish()

    def _listen_for_signals(self) -> int:
        def on_signal(number: int, _frame: FrameType | None) -> None:
            self._stopping |= number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, signal.SIGUSR1):
            signal.signal(number, on_signal)
        return reader

    def _step(self, now: float) -> None:
        for child in self._children:
            child.reap(now)
            logs.rotate(self._layout.log(child.spec.name))
        logs.rotate(self._layout.log(NAME))
        if not self._stopping:
            self._stopping |= self._must_stop()
        for child in self._children:
            if self._stopping:
                self._wind_down(child, now)
            else:
                self._tend(child, now)
        self._started |= all(child.ready for child in self._children)
        self._publish()

    def _must_stop(self) -> bool:
        if self._plan.owner and not self._plan.owner.alive():
            log.info("stack.owner_ended")
            return True
        if not self._layout.run.exists():
            # Without the status file, `down` could never find these processes.
            log.warning("stack.home_deleted")
            return True
        failed = next((child for child in self._children if child.trouble), None)
        if failed and not self._started:
            path = self._layout.log(failed.spec.name)
            self._failure = f"{failed.spec.name} {failed.trouble}. The end of {path}:\n{logs.tail(path)}"
            return True
        return False

    def _tend(self, child: Child, now: float) -> None:
        child.held = self._layout.hold_file(child.spec.name).exists()
        earlier = (other for other in self._children if other.spec.stage < child.spec.stage)
        if child.held:
            child.keep_down(now)
        elif self._started or all(other.ready for other in earlier):
            was_running = child.running
            child.keep_up(now)
            if not was_running:
                self._publish()

    def _wind_down(self, child: Child, now: float) -> None:
        if not any(other.running for other in self._children if other.spec.stage > child.spec.stage):
            child.keep_down(now)

    def _publish(self) -> None:
        report = Report(
            supervisor=self._id,
            addresses=self._plan.addresses,
            entries=[child.entry() for child in self._children],
            started=self._started,
            stopping=self._stopping,
            failure=self._failure,
        )
        if report != self._published and self._layout.run.exists():
            # A full disk must not end supervision; the next step tries again.
            with suppress(OSError):
                write_private(self._layout.status, report.model_dump_json())
                self._published = report


class _Stdout:
    """A log that drops what a full disk refuses."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(sys.stdout.fileno(), f"{line}\n".encode())

    warning = info


def main() -> None:
    os.umask(0o077)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=_Stdout,
    )
    Supervisor(Plan.model_validate_json(sys.stdin.buffer.read())).run()


if __name__ == "__main__":
    main()
