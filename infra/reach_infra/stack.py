"""The local stack: RabbitMQ, MongoDB and the pools, kept running by a supervisor process."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from reach_broker.settings import Settings, default_cache
from reach_infra import logs, processes, rabbitmq, services
from reach_infra.errors import StackError
from reach_infra.layout import Layout
from reach_infra.plan import Plan, Stage
from reach_infra.ports import PortClaims
from reach_infra.processes import POLL_S, ProcessId
from reach_infra.profile import Profile
from reach_infra.provision import provision
from reach_infra.status import Entry, ProcessStatus, Report, StackStatus

__all__ = ["ProcessStatus", "Stack", "StackError", "StackStatus"]

SUPERVISOR = "supervisor"
WAIT_S = 150.0
"""Longer than the supervisor gives one process to start, or all stages to stop."""


class Stack:
    """The stack whose state is in `home`. Any number of objects and processes may refer to one stack.

    `pools` gives the replicas of each pool that is to run (by default, one of each), `env` more variables
    for them, and `rabbitmq_config` more lines for `rabbitmq.conf`. They apply when `up` starts the stack.

    `with Stack(home)` starts a stack that ends with the block, or with this process if that is killed.
    A stack that was already up is left up.
    """

    def __init__(
        self,
        home: Path,
        *,
        pools: Mapping[str, int] | None = None,
        env: Mapping[str, str] = {},
        rabbitmq_config: Mapping[str, str] = {},
    ) -> None:
        self.home = Path(home).expanduser().absolute()
        self._layout = Layout(self.home)
        self._pools = services.replica_counts(pools)
        self._env = dict(env)
        self._rabbitmq_config = dict(rabbitmq_config)
        self._owner: ProcessId | None = None
        self._supervisor: ProcessId | None = None

    def __enter__(self) -> Self:
        self._owner = ProcessId.of(os.getpid())
        started = False
        try:
            started = self.up()
        finally:
            if not started:
                self._owner = None
        return self

    def __exit__(self, *_: object) -> None:
        owned, self._owner = self._owner, None
        if owned and self._layout.run.exists():
            with FileLock(self._layout.lock):
                report = self._report()
                # Someone else may have stopped this stack and started their own in its place.
                if report and report.supervisor == self._supervisor:
                    self._clear()

    def up(self) -> bool:
        """Return once everything is serving, and say whether this call started the stack."""
        try:
            self._layout.create()
        except OSError as error:
            raise StackError(
                f"Cannot use {self.home}: {error}. Set REACH_HOME to a folder you own."
            ) from None
        with FileLock(self._layout.lock):
            report = self._report()
            if report is None or report.stopping or not report.supervisor.alive():
                self._clear()
                self._start()
                return True
        self._await(lambda entry: entry.ready or entry.held)
        return False

    def down(self) -> None:
        """Stop every process, the pools first. All data is kept."""
        if self._layout.run.exists():
            with FileLock(self._layout.lock):
                self._clear()

    def status(self) -> StackStatus:
        report = self._report()
        if report is None:
            return StackStatus(home=self.home)
        running = report.supervisor.alive()
        found = [self._status_of(entry) for entry in report.entries]
        return StackStatus(
            home=self.home,
            running=running,
            ready=running and not report.stopping and all(process.ready for process in found),
            supervisor_pid=report.supervisor.pid if running else None,
            addresses=report.addresses if running else {},
            processes=[process for process in found if running or process.pid],
        )

    def hold(self, name: str) -> None:
        """Stop one process gracefully, and keep it down until `release` or the stack's next start."""
        supervisor = self._supervisor_of(name)
        self._layout.hold_file(name).touch()
        supervisor.send(signal.SIGUSR1)
        self._await(lambda entry: entry.name != name or (entry.held and entry.process is None))

    def release(self, name: str) -> None:
        """Start a held process again, and wait until it is serving."""
        supervisor = self._supervisor_of(name)
        self._layout.hold_file(name).unlink(missing_ok=True)
        supervisor.send(signal.SIGUSR1)
        self._await(lambda entry: entry.name != name or entry.ready)

    def settings(self) -> Settings:
        """The settings that the pools run with."""
        if not self._layout.broker_env.exists():
            raise StackError(f"No stack has been started in {self.home}. Run `reach up` first.")
        given: dict[str, Any] = {
            name.removeprefix("REACH_").lower(): value
            for name, value in self._env.items()
            if name.startswith("REACH_") and value
        }
        given["home"] = self.home
        return Settings(_env_file=self._layout.broker_env, **given)

    def keep_secret(self, secret: str) -> None:
        """From its next start, the stack runs with this secret in place of the one that it generated."""
        Profile.load(self._layout.profile).model_copy(update={"secret": secret}).save(self._layout.profile)

    def _start(self) -> None:
        cache = Path(self._env.get("REACH_CACHE") or default_cache()).expanduser().absolute()
        try:
            claims = PortClaims(cache / "ports")
        except OSError as error:
            raise StackError(f"Cannot use {cache}: {error}. Set REACH_CACHE to a folder you own.") from None
        node = self._layout.data("rabbitmq")
        first_start = not node.exists()
        with closing(claims):
            supervisor = self._supervisor = self._spawn(self._plan(cache, claims), claims)
        try:
            self._await_start(supervisor)
            if first_start and node.exists() and self._pools:
                time.sleep(rabbitmq.QUEUE_SAVE_S)
        except BaseException:
            processes.stop([supervisor], WAIT_S)
            self._clear()
            raise

    def _plan(self, cache: Path, claims: PortClaims) -> Plan:
        return provision(
            self._layout,
            cache=cache,
            claims=claims,
            pools=self._pools,
            env={**os.environ, **self._env},
            rabbitmq_config=self._rabbitmq_config,
            owner=self._owner,
        )

    def _spawn(self, plan: Plan, claims: PortClaims) -> ProcessId:
        with logs.open_log(self._layout.log(SUPERVISOR)) as output:
            popen = subprocess.Popen(
                [sys.executable, "-m", "reach_infra.supervisor"],
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=claims.descriptors(),
                start_new_session=True,
            )
        supervisor = ProcessId.of(popen.pid)
        assert popen.stdin
        with suppress(BrokenPipeError), popen.stdin:
            popen.stdin.write(plan.model_dump_json().encode())
        # Collects the exit status, so that a long-lived caller gathers no zombies.
        threading.Thread(target=popen.wait, name="reach-supervisor", daemon=True).start()
        return supervisor

    def _await_start(self, supervisor: ProcessId) -> None:
        while True:
            alive, report = supervisor.alive(), self._report()
            if report and report.failure:
                raise StackError(f"The stack did not start: {report.failure}")
            if not alive:
                raise StackError(f"The supervisor ended during start-up. {self._log_end(SUPERVISOR)}")
            if report and report.started:
                return
            time.sleep(POLL_S)

    def _await(self, done: Callable[[Entry], bool]) -> None:
        deadline = time.monotonic() + WAIT_S
        while True:
            entries = [
                entry.model_copy(update={"ready": self._status_of(entry).ready})
                for entry in self._live_report().entries
            ]
            late = next((entry.name for entry in entries if not done(entry)), None)
            if late is None:
                return
            if time.monotonic() > deadline:
                raise StackError(f"Gave up waiting for {late} after {WAIT_S:.0f} s. {self._log_end(late)}")
            time.sleep(POLL_S)

    def _clear(self) -> None:
        """End the supervisor, then whatever a killed one left behind."""
        if report := self._report():
            processes.stop([report.supervisor], WAIT_S)
        if report := self._report():
            for stage in reversed(Stage):
                entries = [entry for entry in report.entries if entry.stage == stage]
                timeout_s = max((entry.stop_timeout_s for entry in entries), default=0)
                processes.stop([entry.process for entry in entries if entry.process], timeout_s)
        for file in self._layout.run.iterdir():
            if file != self._layout.lock:
                file.unlink()

    def _report(self) -> Report | None:
        return Report.read(self._layout.status)

    def _live_report(self) -> Report:
        report = self._report()
        if report is None or not report.supervisor.alive():
            raise StackError(f"The stack in {self.home} is not running. Start it with `reach up`.")
        return report

    def _supervisor_of(self, name: str) -> ProcessId:
        report = self._live_report()
        names = [entry.name for entry in report.entries]
        if name not in names:
            raise StackError(f"This stack has no process named {name!r}. Choose from: {', '.join(names)}.")
        return report.supervisor

    def _status_of(self, entry: Entry) -> ProcessStatus:
        # The supervisor may not have seen a death yet.
        pid = entry.process.pid if entry.process and entry.process.alive() else None
        return ProcessStatus(
            name=entry.name,
            pid=pid,
            ready=entry.ready and pid is not None,
            held=entry.held,
            restarts=entry.restarts,
            log=self._layout.log(entry.name),
        )

    def _log_end(self, name: str) -> str:
        path = self._layout.log(name)
        return f"The end of {path}:\n{logs.tail(path)}"
