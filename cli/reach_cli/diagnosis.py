"""The doctor's round, from the bottom up: this machine, the servers, then what the control pool knows."""

import os
import shutil
from collections.abc import Iterator

from pydantic import ValidationError

from agent_reach import ReachAgent
from agent_reach.link.amqp import LinkDown
from reach_broker import credentials
from reach_broker.insight.checkup import examine
from reach_broker.insight.findings import Finding, finding, worst_first
from reach_broker.management import Management
from reach_broker.settings import Settings
from reach_cli.stack import local_stack
from reach_contracts.answers import ReachError
from reach_infra.status import StackStatus

LEAST_DISK_BYTES = 1024**3
MANY_RESTARTS = 3
PATIENCE_MS = 10_000
_SILENCING = ("rabbitmq_down", "rabbitmq_login", "rabbitmq_alarm", "no_queues")


async def diagnose() -> tuple[list[str], list[Finding]]:
    """What was checked, and what was found."""
    status, operator_url = local_stack().status(), os.environ.get("REACH_OPERATOR_URL")
    if operator_url:
        return ["queues", "providers"], await _ask_control_pool(operator_url)
    if not status.running and not os.environ.get("REACH_SECRET"):
        return ["the local stack"], [_not_running(status)]
    try:
        settings = Settings.load()
    except ValidationError as error:
        problems = "; ".join(f"REACH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        return ["settings"], [finding("critical", "settings", problems, "Set or correct these variables.")]
    checked = [*(["processes", "disk"] if status.running else []), "RabbitMQ", "MongoDB", "pools"]
    found = [*(_about_machine(status) if status.running else ()), *await examine(settings)]
    if not any(each["kind"] in _SILENCING or each["stage"] == "control" for each in found):
        checked += ["queues", "providers"]
        url = Management(settings).url_for("operator", credentials.built_in_password(settings, "operator"))
        known = {(each["kind"], each["stage"]) for each in found}
        found += [each for each in await _ask_control_pool(url) if (each["kind"], each["stage"]) not in known]
    return checked, worst_first(found)


def _not_running(status: StackStatus) -> Finding:
    if status.processes:
        message = "The supervisor was killed, and nothing restarts the processes that it left"
        return finding("critical", "no_supervisor", message, "Run `reach up`.")
    fix = "Run `reach up`, or point REACH_HOME at the stack that you mean."
    return finding("critical", "not_running", f"Agent-Reach is not running in {status.home}", fix)


def _about_machine(status: StackStatus) -> Iterator[Finding]:
    for process in status.processes:
        log = f"See {process.log}."
        if process.held:
            fix = "It stays down until the stack's next start: `reach down`, then `reach up`."
            yield finding("critical", "process_held", f"The {process.name} process is held", fix)
        elif not process.ready:
            yield finding("critical", "process_down", f"The {process.name} process is not serving", log)
        elif process.restarts >= MANY_RESTARTS:
            message = f"The {process.name} process has died {process.restarts} times"
            yield finding("warning", "process_restarts", message, log)
    if (free := shutil.disk_usage(status.home).free) < LEAST_DISK_BYTES:
        message = f"Only {free // 1024**2:,} MiB of disk is free under {status.home}"
        yield finding("warning", "low_disk", message, "Free some, or lower REACH_KEEP_AUDIT_DAYS.")


async def _ask_control_pool(url: str) -> list[Finding]:
    try:
        async with ReachAgent(url) as agent:
            pipeline = (await agent.ask("pipeline.get", {"fresh": True}, PATIENCE_MS)).unwrap()
    except (LinkDown, PermissionError, ReachError) as error:
        fix = "Check the operator's credentials, that REACH_SECRET is the pools', and the control pool's log."
        return [finding("critical", "control_silent", f"The control pool cannot be asked: {error}", fix)]
    return list(pipeline["findings"])
