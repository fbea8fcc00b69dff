"""Every metric that the broker reports. Values are worked out when they are scraped, never on a call."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Metric(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    source: str
    meaning: str


class Sample(NamedTuple):
    metric: str
    value: float
    labels: tuple[str, ...] = ()
    """Values of the metric's labels. A histogram's bucket adds its upper bound."""
    suffix: str = ""


_CAPABILITY = ("capability",)
METRICS = {
    "reach_ready": Metric("gauge", ("process",), "all", "1 if `/readyz` answers 200."),
    "reach_rabbitmq_connected": Metric("gauge", (), "pools", "1 while the worker is connected to RabbitMQ."),
    "reach_mongodb_reachable": Metric("gauge", (), "pools", "1 if MongoDB answered when last asked."),
    "reach_requests_in_flight": Metric("gauge", (), "pools", "Requests that the worker is handling."),
    "reach_directory_version": Metric("gauge", (), "pools", "The newest registry or grant change seen."),
    "reach_calls_total": Metric("counter", ("capability", "status"), "ack", "Answers of the Execute stage."),
    "reach_refusals_total": Metric("counter", ("stage", "status"), "ack", "Failures in the other stages."),
    "reach_call_seconds": Metric("histogram", _CAPABILITY, "ack", "From a call's arrival to its result."),
    "reach_retries_total": Metric("counter", _CAPABILITY, "ack", "Attempts after the first."),
    "reach_audit_lag_seconds": Metric("gauge", (), "ack", "The longest wait of a record lately stored."),
    "reach_spans_total": Metric("counter", ("fate",), "ack", "Spans that were `sent` or `dropped`."),
    "reach_queue_messages": Metric("gauge", ("queue",), "control", "Frames waiting; each holds 1+ requests."),
    "reach_queue_consumers": Metric("gauge", ("queue",), "control", "Consumers of one of the pools' queues."),
    "reach_tasks_waiting": Metric("gauge", _CAPABILITY, "control", "Tasks that are due and not started."),
    "reach_task_wait_seconds": Metric("gauge", _CAPABILITY, "control", "How long the oldest has been due."),
    "reach_providers": Metric("gauge", _CAPABILITY, "control", "Replicas, if called lately or awaited."),
    "reach_circuit_open": Metric("gauge", _CAPABILITY, "control", "1 while the breaker is not closed."),
    "reach_approvals_waiting": Metric("gauge", (), "control", "Calls that wait for a person."),
    "reach_dead_letters": Metric("gauge", ("kind",), "control", "Dead letters: each a `task` or `message`."),
    "reach_alerts_open": Metric("gauge", ("kind",), "control", "Open alerts, such as `outcome_unknown`."),
    "reach_pauses": Metric("gauge", (), "control", "Globs that are paused."),
}


def exposition(samples: Iterable[Sample]) -> bytes:
    """Prometheus's text format, with the standard `process_*` metrics."""
    import prometheus_client as client

    families = {
        name: client.Metric(name.removesuffix("_total"), each.meaning, each.kind)
        for name, each in METRICS.items()
    }
    for name, value, labels, suffix in samples:
        named = dict(zip((*METRICS[name].labels, "le"), labels, strict=False))
        families[name].add_sample(name + suffix, named, value)

    class Scrape:
        def collect(self) -> list[client.Metric]:
            return [
                *client.PROCESS_COLLECTOR.collect(),
                *(each for each in families.values() if each.samples),
            ]

    return client.generate_latest(Scrape())
