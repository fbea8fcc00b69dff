"""Asks the servers directly, so it works when no pool does."""

import asyncio
from collections.abc import Awaitable, Callable

import httpx
from aiormq.exceptions import AMQPError, ChannelNotFoundEntity
from pymongo.errors import PyMongoError

from agent_reach.link.amqp import Link, LinkDown
from reach_broker.insight import findings
from reach_broker.insight.findings import Finding, finding
from reach_broker.insight.queues import QueueStatistics, shared_depths
from reach_broker.mongo import Database
from reach_broker.settings import Settings

PATIENCE_SECONDS = 5
_UNREACHABLE = (LinkDown, AMQPError, OSError, PyMongoError, httpx.HTTPError)


async def examine(settings: Settings) -> list[Finding]:
    async def ask(check: Callable[[Settings], Awaitable[list[Finding]]], down: Finding) -> list[Finding]:
        try:
            return await asyncio.wait_for(check(settings), PATIENCE_SECONDS)
        except _UNREACHABLE:
            return [down]

    pools, alarms, database = await asyncio.gather(
        ask(_pools, findings.RABBITMQ_DOWN),
        ask(_alarms, findings.MANAGEMENT_DOWN),
        ask(_database, findings.MONGODB_DOWN),
    )
    return findings.worst_first([*database, *pools, *([] if findings.RABBITMQ_DOWN in pools else alarms)])


async def _pools(settings: Settings) -> list[Finding]:
    link = Link(settings.amqp_url, "reach-checkup", lambda: asyncio.sleep(0))
    try:
        await link.open(0)
        depths = await shared_depths(link)
    except PermissionError:
        fix = "Correct the user, password and virtual host in REACH_AMQP_URL."
        return [finding("critical", "rabbitmq_login", "RabbitMQ refuses the broker's login", fix)]
    except ChannelNotFoundEntity:
        fix = "Start the pools, beginning with `reach worker control`."
        return [finding("critical", "no_queues", "The broker's queues do not exist in RabbitMQ", fix)]
    finally:
        await link.close()
    return [found for stage, depth in depths.items() for found in findings.about_stage(stage, *depth, 0)]


async def _alarms(settings: Settings) -> list[Finding]:
    statistics = QueueStatistics(settings)
    try:
        short_of = await statistics.alarms()
    finally:
        await statistics.close()
    fix = "It takes no message until there is enough. Free some, or change its limit."
    return [finding("critical", "rabbitmq_alarm", f"RabbitMQ is short of {each}", fix) for each in short_of]


async def _database(settings: Settings) -> list[Finding]:
    database = Database(settings)
    try:
        await database["meta"].find_one({"_id": "format"})
    finally:
        database.close()
    return []
