"""The broker's own processes in a local stack."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from reach_infra.errors import StackError
from reach_infra.layout import Layout
from reach_infra.plan import ProcessSpec, Stage
from reach_infra.ports import LOOPBACK
from reach_infra.probes import FileProbe


@dataclass(frozen=True)
class Service:
    arguments: tuple[str, ...]
    """What follows `python -m`."""
    replicas: int = 1
    prepare: str | None = None
    """A module that is run first, in the foreground, where its progress can be seen."""
    ports: Mapping[str, int] = field(default_factory=dict)
    """Default ports by name. Each replica finds the one chosen for it in `REACH_<NAME>_PORT`."""


SERVICES = {
    "control": Service(("reach_workers", "control")),
    "ack": Service(("reach_workers", "ack")),
    "execution": Service(("reach_workers", "execution")),
    "validation": Service(("reach_workers", "validation")),
    "discovery": Service(("reach_workers", "discovery"), prepare="reach_broker.search.prepare"),
    "bridge": Service(("reach_workers", "bridge")),
    "gateway": Service(("reach_gateway",), ports={"gateway": 8080, "operator": 8081}),
}


def replica_counts(pools: Mapping[str, int] | None) -> dict[str, int]:
    if pools is None:
        return {name: service.replicas for name, service in SERVICES.items()}
    counts = dict(pools)
    for name, count in counts.items():
        if name not in SERVICES:
            raise StackError(f"There is no pool named {name!r}. Choose from: {', '.join(SERVICES)}.")
        if count < 0:
            raise StackError(f"The pool {name!r} cannot have {count} replicas. Use 0 or more.")
    return {name: count for name, count in counts.items() if count}


def default_ports(counts: Mapping[str, int]) -> dict[str, int]:
    return {
        f"{name}{suffix}": port
        for _, service, suffix in _replicas(counts)
        for name, port in service.ports.items()
    }


def prepare(counts: Mapping[str, int], env: Mapping[str, str]) -> None:
    for name in counts:
        if module := SERVICES[name].prepare:
            # Its output goes to stderr, so that the caller's stdout stays fit for `--json`.
            command = [sys.executable, "-P", "-m", module]
            if code := subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=2).returncode:
                raise StackError(
                    f"The {name} pool could not be prepared: `python -m {module}` exited with code {code}. "
                    "Fix what it reported above, and try again."
                )


def describe(
    counts: Mapping[str, int], layout: Layout, env: Mapping[str, str], ports: Mapping[str, int]
) -> Iterator[ProcessSpec]:
    if "gateway" in counts:
        env = {"REACH_GATEWAY_URL": f"http://{LOOPBACK}:{ports['gateway']}", **env}
    for name, service, suffix in _replicas(counts):
        ready_file = layout.ready_file(name + suffix)
        own_ports = {f"REACH_{port.upper()}_PORT": str(ports[port + suffix]) for port in service.ports}
        yield ProcessSpec(
            name=name + suffix,
            stage=Stage.POOLS,
            command=[sys.executable, "-m", *service.arguments],
            env={**env, **own_ports, "REACH_READY_FILE": str(ready_file), "PYTHONUNBUFFERED": "1"},
            probe=FileProbe(path=ready_file),
        )


def _replicas(counts: Mapping[str, int]) -> Iterator[tuple[str, Service, str]]:
    for name, count in counts.items():
        for number in range(1, count + 1):
            yield name, SERVICES[name], "" if number == 1 else f"-{number}"
