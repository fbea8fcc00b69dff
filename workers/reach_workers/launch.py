"""Starting one worker process."""

import gc
import sys
from pkgutil import resolve_name
from typing import TypeVar

from pydantic import ValidationError

from agent_reach.background import run_loop
from reach_broker.logging_setup import log_as_json
from reach_broker.mongo import NewerFormat
from reach_broker.settings import Settings
from reach_workers.pool import Pool

Loaded = TypeVar("Loaded", bound=Settings)

# By name, so that a process imports only its own pool.
POOLS = {
    "discovery": "reach_workers.discovery.pool:DiscoveryPool",
    "validation": "reach_workers.validation:ValidationPool",
    "execution": "reach_workers.execution.pool:ExecutionPool",
    "ack": "reach_workers.ack.pool:AckPool",
    "bridge": "reach_workers.bridge.pool:BridgePool",
    "control": "reach_workers.control.pool:ControlPool",
}


def load_settings(kind: type[Loaded]) -> Loaded:
    try:
        return kind.load()
    except ValidationError as error:
        faults = [f"REACH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()]
        sys.exit("\n".join(["Set these, or start a local stack with `reach up`:", *faults]))


def run_pool(name: str) -> None:
    if name not in POOLS:
        sys.exit(f"Name one pool: {', '.join(POOLS)}.")
    run_worker(resolve_name(POOLS[name]), load_settings(Settings))


def run_worker(pool_class: type[Pool], settings: Settings) -> None:
    log_as_json(pool_class.name, settings.log_level)
    # Calls make many short-lived objects and few cycles.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)

    async def main() -> None:
        await pool_class(settings).run()

    try:
        run_loop(main())
    except NewerFormat as error:
        sys.exit(str(error))
