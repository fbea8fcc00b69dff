"""A metrics port for each of the broker's processes, and the file from which Prometheus learns them."""

import json
from collections.abc import Sequence

from agent_reach.home import write_private
from reach_infra.layout import Layout
from reach_infra.plan import ProcessSpec
from reach_infra.ports import LOOPBACK, PortClaims
from reach_infra.profile import Profile


def give_metrics_ports(
    processes: Sequence[ProcessSpec], layout: Layout, profile: Profile, claims: PortClaims
) -> None:
    targets = []
    for process in processes:
        name = f"{process.name}-metrics"
        port = profile.ports[name] = claims.claim([profile.ports.get(name)])
        process.env["REACH_METRICS_PORT"] = str(port)
        targets.append({"targets": [f"{LOOPBACK}:{port}"], "labels": {"instance": process.name}})
    write_private(layout.metrics_targets, json.dumps(targets, indent=2))
