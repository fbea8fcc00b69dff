"""Calls and tasks, beside Celery and Taskiq on the same RabbitMQ. Each peer runs in several set-ups."""

import contextlib
import sys
from functools import partial

from benchmarks.bench import free_port, peer_python, rate_row, time_row, wait_for_port
from reach_infra.install import Package, install

REDIS = Package("Redis", "redis", "redis-server", "PATH")
CELERY = "benchmarks.peers.celery_peer"
TASKIQ = "benchmarks.peers.taskiq_peer"


def compare(bench):
    def ours(tool, in_flight, connections=1):
        caller = (sys.executable, "-m", "benchmarks.caller")
        return partial(bench.ours, *caller, tool, in_flight, bench.seconds, connections)

    with bench.running(sys.executable, "-m", "benchmarks.tools", ready=True):
        with Peers(bench) as peers:
            others = (
                peers.celery("echo", 64, "solo") | peers.celery("echo", 64, "gevent") | peers.taskiq("echo")
            )
            echo = bench.in_turns({"spread": ours("echo", 64, 64), **others, "ours": ours("echo", 64)})
        spread = echo.pop("spread")
        rate_row("idempotent calls, 64 in flight", echo.pop("ours"), echo, 5)
        rate_row("the same from 64 connections", spread, echo, 1.5)

        with Peers(bench) as peers:
            others = (
                peers.celery("nap", 64, "threads") | peers.celery("nap", 64, "gevent") | peers.taskiq("nap")
            )
            nap = bench.in_turns({**others, "ours": ours("nap", 64)})
        rate_row("64 in flight, and the tool sleeps 0–10 ms", nap.pop("ours"), nap, 3)

        with Peers(bench) as peers:
            others = peers.celery("echo", 1, "solo")
            lone = bench.in_turns({**others, "ours": ours("echo", 1), "write": ours("write", 1)})
        [name] = others
        time_row("one idempotent call at a time, p50", lone["ours"], name, lone[name], 1.5)
        time_row(
            "one non-idempotent call at a time, p50", lone["write"], "our idempotent call", lone["ours"], 4
        )

        with Peers(bench) as peers:
            others = peers.celery("echo", 256, "solo", "1") | peers.celery("echo", 256, "gevent", "1")
            durable = bench.in_turns({**others, "ours": ours("task", 256)})
        rate_row("durable tasks, 256 in flight", durable.pop("ours"), durable, 3)


class Peers(contextlib.ExitStack):
    """Each method starts a worker for the length of the block, and returns its named runs."""

    def __init__(self, bench):
        super().__init__()
        self._bench = bench
        self._python = peer_python("queues")
        self._urls = {"AMQP_URL": bench.settings.amqp_url, "MONGO_URL": bench.settings.mongo_url}

    def celery(self, tool, in_flight, pool, durable=""):
        bench, env = self._bench, self._urls | {"DURABLE": durable, "QUEUE": f"celery-{pool}{durable}"}
        quiet = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR")
        worker = ("-m", "celery", "-A", CELERY, "worker", "-P", pool, "-c", 1 if pool == "solo" else 64)
        self.enter_context(bench.running(self._python, *worker, *quiet, **env))
        run = partial(bench.run, self._python, "-m", CELERY, tool, in_flight, bench.seconds, **env)
        return {f"Celery ({pool})": run}

    def taskiq(self, tool):
        bench, port = self._bench, free_port()
        redis = install(REDIS, bench.settings.cache) / "bin" / "redis-server"
        env = self._urls | {"REDIS_URL": f"redis://127.0.0.1:{port}"}
        worker = ("-m", "taskiq", "worker", f"{TASKIQ}:broker", "--workers", 1, "--log-level", "ERROR")
        self.enter_context(bench.running(redis, "--port", port, "--bind", "127.0.0.1", "--save", ""))
        wait_for_port(port)
        self.enter_context(
            bench.running(self._python, *worker, "--max-async-tasks", 256, "--max-prefetch", 256, **env)
        )
        caller = (self._python, "-m", TASKIQ, tool, 64, bench.seconds)
        return {
            f"Taskiq (polls every {poll_ms} ms)": partial(bench.run, *caller, poll_ms / 1000, **env)
            for poll_ms in (5, 15)
        }
