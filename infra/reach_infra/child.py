"""One supervised process: start it, see it ready, stop it, and bring it back when it dies."""

import signal
import subprocess

import structlog

from reach_infra.layout import Layout
from reach_infra.logs import open_log
from reach_infra.plan import ProcessSpec
from reach_infra.processes import ProcessId, kill_group
from reach_infra.status import Entry

log = structlog.get_logger()

STABLE_AFTER_S = 5.0
"""A process that served this long before it died is not in a crash loop."""


def restart_delay_s(quick_deaths: int) -> float:
    return 0.0 if quick_deaths <= 1 else min(0.25 * 2.0 ** min(quick_deaths - 2, 10), 10.0)


class Child:
    def __init__(self, spec: ProcessSpec, layout: Layout) -> None:
        self.spec = spec
        self.ready = False
        self.held = False
        self.trouble: str | None = None
        """How it last failed."""
        self._layout = layout
        self._popen: subprocess.Popen[bytes] | None = None
        self._id: ProcessId | None = None
        self._restarts = 0
        self._quick_deaths = 0
        self._start_at = 0.0
        self._ready_at = 0.0
        self._kill_at: float | None = None
        self._asked_to_stop = False

    @property
    def running(self) -> bool:
        return self._popen is not None

    def entry(self) -> Entry:
        return Entry(
            name=self.spec.name,
            stage=self.spec.stage,
            process=self._id,
            ready=self.ready,
            held=self.held,
            restarts=self._restarts,
            stop_timeout_s=self.spec.stop_timeout_s,
        )

    def reap(self, now: float) -> None:
        if self._popen is None or (code := self._popen.poll()) is None:
            return
        kill_group(self._popen.pid)
        if self._asked_to_stop:
            log.info("process.stopped", name=self.spec.name, code=code)
        else:
            self._died(now, f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")
        self._popen = self._id = self._kill_at = None
        self.ready = self._asked_to_stop = False

    def keep_up(self, now: float) -> None:
        if self._popen is None:
            if now >= self._start_at:
                self._start(now)
        elif self._asked_to_stop:
            self.keep_down(now)
        elif not self.ready:
            if self.spec.probe.passes():
                self.ready, self._ready_at = True, now
                log.info("process.ready", name=self.spec.name, after_s=round(now - self._start_at, 2))
            elif now > self._start_at + self.spec.start_timeout_s:
                self.trouble = f"was not ready after {self.spec.start_timeout_s:.0f} s"
                kill_group(self._popen.pid)

    def keep_down(self, now: float) -> None:
        self.ready = False
        self._start_at, self._quick_deaths = 0.0, 0
        if self._popen is None:
            return
        if self._kill_at is None:
            self._asked_to_stop, self._kill_at = True, now + self.spec.stop_timeout_s
            self._popen.terminate()
            self._popen.send_signal(signal.SIGCONT)  # A frozen process would never see SIGTERM.
        elif now > self._kill_at:
            kill_group(self._popen.pid)

    def _start(self, now: float) -> None:
        name = self.spec.name
        self._start_at = now
        try:
            self._layout.ready_file(name).unlink(missing_ok=True)
            with open_log(self._layout.log(name)) as output:
                self._popen = subprocess.Popen(
                    self.spec.command,
                    env=self.spec.env,
                    cwd=self._layout.home,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            self._died(now, f"could not be run: {error}")
            return
        self._id = ProcessId.of(self._popen.pid)
        log.info("process.started", name=name, pid=self._popen.pid)

    def _died(self, now: float, how: str) -> None:
        stable = self.ready and now - self._ready_at >= STABLE_AFTER_S
        self._quick_deaths = 1 if stable else self._quick_deaths + 1
        delay_s = restart_delay_s(self._quick_deaths)
        self._start_at = now + delay_s
        self._restarts += 1
        self.trouble = how
        log.warning("process.died", name=self.spec.name, how=how, restart_in_s=delay_s)
