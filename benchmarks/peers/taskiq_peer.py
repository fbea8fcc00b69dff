"""Taskiq on RabbitMQ, with results in Redis: the worker's broker and, as `python -m ...`, its caller."""

import asyncio
import os
import sys

import uvloop
from taskiq_aio_pika import AioPikaBroker
from taskiq_redis import RedisAsyncResultBackend

from benchmarks.load import closed_loop, nap_seconds, report

results = RedisAsyncResultBackend(os.environ["REDIS_URL"], result_ex_time=60)
broker = AioPikaBroker(os.environ["AMQP_URL"], qos=256).with_result_backend(results)


@broker.task("echo")
async def echo(text, number):
    return {"text": text, "number": number}


@broker.task("nap")
async def nap(text, number):
    await asyncio.sleep(nap_seconds())
    return {"text": text, "number": number}


async def main(tool, in_flight, seconds, poll_seconds):
    await broker.startup()
    task = broker.find_task(tool)

    async def call(number):
        pending = await task.kiq("hello", number)
        # Asking for a result that cannot be there yet would only slow Redis down.
        await asyncio.sleep(float(poll_seconds))
        result = await pending.wait_result(check_interval=float(poll_seconds), timeout=60)
        if result.return_value != {"text": "hello", "number": number}:
            raise AssertionError("wrong answer")

    await call(0)
    report(await closed_loop([call] * int(in_flight), float(seconds)))
    await broker.shutdown()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
