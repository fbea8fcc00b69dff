"""Calls and tasks, beside Celery and Taskiq on the same RabbitMQ. Each peer runs in several set-ups."""

import sys

from benchmarks.bench import free_port, peer_python, rate_row, time_row, wait_for_port
from reach_infra.install import Package, install

REDIS = Package("Redis", "redis", "redis-server", "PATH")
CELERY = "benchmarks.peers.celery_peer"
TASKIQ = "benchmarks.peers.taskiq_peer"


def compare(bench):
    ours = _ours(bench)
    peers = Peers(bench)
    echo = peers.celery("echo", 64, "solo") | peers.celery("echo", 64, "gevent") | peers.taskiq("echo")
    rate_row("idempotent calls, 64 in flight", ours["echo"], echo, 5)
    nap = peers.celery("nap", 64, "threads") | peers.celery("nap", 64, "gevent") | peers.taskiq("nap")
    rate_row("the same, tool sleeps 0–10 ms", ours["nap"], nap, 3)
    rate_row("the first row from 64 connections", ours["spread"], echo, 1.5)
    [(name, lone)] = peers.celery("echo", 1, "solo").items()
    time_row("one idempotent call at a time, p50", ours["lone"], name, lone, 1.5)
    durable = peers.celery("echo", 256, "solo", DURABLE="1") | peers.celery(
        "echo", 256, "gevent", DURABLE="1"
    )
    rate_row("durable tasks, 256 in flight", ours["task"], durable, 3)
    time_row(
        "one non-idempotent call at a time, p50", ours["lone write"], "our idempotent call", ours["lone"], 4
    )


def _ours(bench):
    work = {
        "lone": ("echo", 1, 1),
        "lone write": ("write", 1, 1),
        "echo": ("echo", 64, 1),
        "nap": ("nap", 64, 1),
        "spread": ("echo", 64, 64),
        "task": ("task", 256, 1),
    }
    figures = {}
    with bench.running(sys.executable, "-m", "benchmarks.tools", ready=True):
        for name, (tool, in_flight, connections) in work.items():
            with bench.audited() as runs:
                command = (
                    sys.executable,
                    "-m",
                    "benchmarks.caller",
                    tool,
                    in_flight,
                    bench.seconds,
                    connections,
                )
                figures[name] = bench.measure(*command)
                runs.append(figures[name])
    return figures


class Peers:
    def __init__(self, bench):
        self._bench = bench
        self._python = peer_python("queues")
        self._urls = {"AMQP_URL": bench.settings.amqp_url, "MONGO_URL": bench.settings.mongo_url}

    def celery(self, tool, in_flight, pool, **env):
        bench, env = self._bench, self._urls | env
        quiet = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR")
        concurrency = 1 if pool == "solo" else 64
        with bench.running(
            self._python, "-m", "celery", "-A", CELERY, "worker", "-P", pool, "-c", concurrency, *quiet, **env
        ):
            figures = bench.measure(self._python, "-m", CELERY, tool, in_flight, bench.seconds, **env)
        return _noted(f"Celery ({pool})", tool, figures)

    def taskiq(self, tool):
        bench, port = self._bench, free_port()
        redis = install(REDIS, bench.settings.cache) / "bin" / "redis-server"
        env = self._urls | {"REDIS_URL": f"redis://127.0.0.1:{port}"}
        worker = ("-m", "taskiq", "worker", f"{TASKIQ}:broker", "--workers", 1, "--log-level", "ERROR")
        found = {}
        with bench.running(redis, "--port", port, "--bind", "127.0.0.1", "--save", ""):
            wait_for_port(port)
            with bench.running(self._python, *worker, "--max-async-tasks", 256, "--max-prefetch", 256, **env):
                for poll_ms in (5, 15):
                    figures = bench.measure(
                        self._python, "-m", TASKIQ, tool, 64, bench.seconds, poll_ms / 1000, **env
                    )
                    found |= _noted(f"Taskiq (polls every {poll_ms} ms)", tool, figures)
        return found


def _noted(name, tool, figures):
    print(f"  {name}, {tool}: {figures['rate']:,.0f}/s, p50 {figures['p50_ms']:.2f} ms", file=sys.stderr)
    return {name: figures}
