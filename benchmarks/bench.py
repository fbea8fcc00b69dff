"""What the benchmarks share: a stack of their own, child processes, and the peers' environments."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from agent_reach import ReachAgent
from agent_reach.background import run_loop
from agent_reach.home import credential_file
from reach_broker.settings import default_cache
from reach_contracts import ids
from reach_infra.stack import Stack

ROOT = Path(__file__).parents[1]


class Bench:
    def __init__(self, stack, seconds, repeats):
        self.stack = stack
        self.settings = stack.settings()
        self.seconds = seconds
        self.repeats = repeats
        self.env = os.environ | {"REACH_HOME": str(self.settings.home), "PYTHONPATH": str(ROOT)}

    def url(self, identity):
        return credential_file(identity, self.settings.home).read_text()

    def operate(self, method, **params):
        async def ask():
            async with ReachAgent(self.url("operator")) as operator:
                return await operator.control(method, **params)

        return run_loop(ask())

    @contextlib.contextmanager
    def running(self, *command, ready=False, **env):
        """A server or worker, for the length of the block. With `ready`, it prints a line when it is."""
        output = subprocess.PIPE if ready else subprocess.DEVNULL
        with (self.settings.home / "children.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)), env=self.env | env, cwd=self.settings.home, stdout=output, stderr=log
            )
        try:
            if ready and not process.stdout.readline():
                raise RuntimeError(f"{command} did not start:\n{Path(log.name).read_text()[-2000:]}")
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()

    def run(self, *command, **env):
        """The figures that a caller prints."""
        printed = subprocess.check_output(list(map(str, command)), env=self.env | env, timeout=600)
        return json.loads(printed.splitlines()[-1])

    def ours(self, *command):
        """The same, and afterwards the audit must hold every call."""
        began = ids.now_ms()
        figures, give_up = self.run(*command), time.monotonic() + 60
        while (found := self._audited_calls(began)) < figures["calls"] and time.monotonic() < give_up:
            time.sleep(0.2)
        if found != figures["calls"]:
            raise AssertionError(f"{figures['calls']} calls were made, and {found} audited")
        return figures

    def in_turns(self, runs):
        """The median of each figure of each run. They alternate, so a slow spell of the machine hits all."""
        rounds = [{name: run() for name, run in runs.items()} for _ in range(self.repeats)]
        medians = {}
        for name, first in rounds[0].items():
            medians[name] = {key: statistics.median(each[name][key] for each in rounds) for key in first}
            rates = ", ".join(f"{each[name]['rate']:,.0f}" for each in rounds)
            print(f"  {name}: {rates} a second", file=sys.stderr)
        return medians

    def _audited_calls(self, since):
        return self.operate("audit.count", stage="execute", status="ok", since=since)


@contextlib.contextmanager
def own_stack(seconds=2, repeats=5):
    with tempfile.TemporaryDirectory(prefix="reach-bench-") as home, Stack(Path(home)) as stack:
        yield Bench(stack, seconds, repeats)


def peer_python(name):
    """The interpreter of a peer's own environment, installed on first use."""
    requirements = ROOT / "benchmarks" / "peers" / f"requirements-{name}.txt"
    folder = default_cache() / "peers" / name
    python, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the peers for '{name}'", file=sys.stderr)
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        installed.write_text(requirements.read_text())
    return python


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port, seconds=120):
    give_up = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.2)


def row(work, ours, peer, ratio, target, is_met):
    print(
        f"| {work} | {ours} | {peer} | {ratio:.2f}× | {target} | {'met' if is_met else 'MISSED'} |",
        flush=True,
    )


def rate_row(work, ours, peers, floor):
    """Against the fastest of the peers."""
    name, best = max(peers.items(), key=lambda peer: peer[1]["rate"])
    ratio = ours["rate"] / best["rate"]
    row(
        work, f"{ours['rate']:,.0f}/s", f"{best['rate']:,.0f}/s, {name}", ratio, f"≥ {floor}×", ratio >= floor
    )


def time_row(work, ours, name, peer, ceiling):
    ratio = ours["p50_ms"] / peer["p50_ms"]
    row(
        work,
        f"{ours['p50_ms']:.2f} ms",
        f"{peer['p50_ms']:.2f} ms, {name}",
        ratio,
        f"≤ {ceiling}×",
        ratio <= ceiling,
    )
