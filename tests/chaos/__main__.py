"""Pushes calls through a stack of its own while killing its parts, then checks every promise."""

import argparse
import asyncio
import logging
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos.local import all_faults, chaos_on, chaos_stack, pile_ups

POOLS = {"control": 2, "ack": 2, "execution": 2, "validation": 1, "discovery": 1}


async def run(stack, folder, options):
    async with chaos_on(stack, folder, options.seed) as chaos:
        faults = all_faults(stack, chaos) | pile_ups(stack, chaos)
        return await chaos.run(options.calls, faults, rounds=options.rounds, say=partial(print, flush=True))


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the calls and the order of the faults")
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3, help="how often each fault strikes")
    options = parser.parse_args()
    if min(options.calls, options.rounds) < 1:
        parser.error("--calls and --rounds are at least 1")
    # So that the providers are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="reach-chaos-"))
    print(f"Seed {options.seed}. Logs and data are in {folder}, which is kept if the run fails.")
    logging.basicConfig(filename=folder / "callers.log")
    with chaos_stack(folder / "home", POOLS) as stack:
        report = asyncio.run(run(stack, folder, options))
    print(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
