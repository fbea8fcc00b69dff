"""`python -m benchmarks [SUITE ...]`: us and the peers in turn. It needs the machine to itself."""

import argparse
import importlib

from benchmarks.bench import own_stack

SUITES = ("queues", "gateways", "guardrails", "wide", "footprint")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default all")
    parser.add_argument("--seconds", type=float, default=2, help="measured time of one run")
    parser.add_argument("--repeats", type=int, default=5, help="runs of which the median is taken")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    print("| work | Agent-Reach | compared with | ratio | target | |\n|---|---|---|---|---|---|")
    for suite in options.suites or SUITES:
        with own_stack(options.seconds, options.repeats) as bench:
            importlib.import_module(f"benchmarks.{suite}").compare(bench)


main()
