"""Celery: the worker's app and, as `python -m ... TOOL IN_FLIGHT SECONDS`, its caller.

With $DURABLE it uses a quorum queue, publisher confirms, late acks and results in MongoDB.
"""

import os
import sys
import time
from collections import deque

from celery import Celery

from benchmarks.load import Tally, nap_seconds, report

DURABLE = bool(os.environ.get("DURABLE"))
app = Celery("peer", broker=os.environ["AMQP_URL"], backend=os.environ["MONGO_URL"] if DURABLE else "rpc://")
app.conf.update(
    task_default_queue=os.environ["QUEUE"],
    task_acks_late=DURABLE,
    task_default_delivery_mode="persistent" if DURABLE else "transient",
    worker_prefetch_multiplier=256,
    worker_enable_remote_control=False,
)
if DURABLE:
    app.conf.update(
        task_default_queue_type="quorum",
        task_default_exchange_type="topic",
        broker_transport_options={"confirm_publish": True},
        mongodb_backend_settings={"database": "celery"},
    )


@app.task(name="echo")
def echo(text, number):
    return {"text": text, "number": number}


@app.task(name="nap")
def nap(text, number):
    time.sleep(nap_seconds())
    return {"text": text, "number": number}


def main(tool, in_flight, seconds):
    """One thread that keeps a window of calls open, which is quicker here than a thread for each."""
    task = app.tasks[tool]
    task.delay("hello", 0).get(timeout=60, interval=0.01)
    tally, window = Tally(float(seconds)), deque()
    while tally.is_open() or window:
        while tally.is_open() and len(window) < int(in_flight):
            number = tally.calls + len(window)
            window.append((time.perf_counter(), number, task.delay("hello", number)))
        began, number, pending = window.popleft()
        if pending.get(timeout=60, interval=0.01) != {"text": "hello", "number": number}:
            raise AssertionError("wrong answer")
        tally.add(began)
    report(tally.figures())


if __name__ == "__main__":
    main(*sys.argv[1:])
