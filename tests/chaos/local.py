"""Chaos on a local stack: faults for its servers, its pools and its connections."""

import asyncio
import os
import signal
from functools import partial

from yarl import URL

from agent_reach.home import credential_file
from reach_broker.management import Management
from reach_infra.stack import Stack
from tests.chaos.run import Chaos
from tests.world import eventually

LEASE_MS = 3_000


def chaos_stack(home, pools):
    return Stack(home, pools=pools, env={"REACH_LEASE_MS": str(LEASE_MS)})


def chaos_on(stack, folder, seed):
    return Chaos(credential_file("operator", stack.home).read_text(), folder, seed)


def all_faults(stack, chaos):
    victims = [each.name for each in stack.status().processes if each.name != "epmd"]
    return {
        **chaos.provider_faults(LEASE_MS),
        "roll back or deploy": chaos.fleet.swap_version,
        **{f"kill {name}": partial(kill, stack, name) for name in victims},
        "cut the clients' connections": partial(cut, stack, chaos.identities),
        "cut the pools' connections": partial(cut, stack, [URL(stack.settings().amqp_url).user]),
    }


def pile_ups(stack, chaos):
    """Several faults at once."""
    names = [each.name for each in stack.status().processes]
    pools = [name for name in names if name not in ("epmd", "rabbitmq", "mongodb")]

    async def strike(*victims):
        await asyncio.gather(*(kill(stack, name) for name in victims), chaos.fleet.kill())

    return {
        "kill a provider and every pool": partial(strike, *pools),
        "kill a provider and both servers": partial(strike, "rabbitmq", "mongodb"),
    }


async def kill(stack, name):
    """Returns when the supervisor has brought it back."""

    def serving_pid():
        process = stack.status().process(name)
        return process.ready and process.pid

    pid = await eventually(serving_pid, 120)
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: serving_pid() not in (False, None, pid), 120)


async def cut(stack, users):
    management = Management(stack.settings())
    try:
        await asyncio.gather(*map(management.close_connections, users))
    finally:
        await management.close()
