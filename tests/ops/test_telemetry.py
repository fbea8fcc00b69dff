import json
import re
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import psutil
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from agent_reach import CallContext, ToolError
from reach_broker.audit.records import audit_id
from reach_broker.settings import default_cache
from reach_broker.telemetry.calls import CallCounts
from reach_broker.telemetry.metrics import METRICS
from reach_broker.telemetry.settings import TelemetrySettings
from reach_broker.telemetry.spans import MOST_WAITING, SpanExporter, encode
from reach_contracts import ids
from reach_infra.install import Package, install
from reach_infra.ports import PortClaims, accepts
from tests.ops.support import ROOT, call_over_http, get, measured, metrics_urls, scrape
from tests.world import eventually


def record(**fields):
    return {
        "id": ids.new_id()[:28],
        "at": 1_000,
        "stage": "execute",
        "caller": "a",
        "capability": "d/x@1.0.0",
        "status": "ok",
        "status_code": 200,
        "trace_id": ids.new_id(),
        "elapsed_ms": 10,
    } | fields


async def serve_tools(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    async def inner(text: str) -> str:
        """Refuses the word no."""
        if text == "no":
            raise ToolError("No.")
        return text

    @provider.capability()
    async def outer(text: str, ctx: CallContext) -> str:
        """Asks inner."""
        return (await ctx.call(world.id("inner"), {"text": text})).unwrap()

    await world.serve(provider)
    return await world.agent()


def test_every_process_is_healthy_and_ready_on_loopback_only(stack):
    urls = metrics_urls(stack)
    servers = {"epmd", "rabbitmq", "mongodb"}
    assert set(urls) == {process.name for process in stack.status().processes} - servers
    for name, url in urls.items():
        assert [get(url + path).status_code for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
        assert measured(stack, name, "reach_ready", process=name) == 1
        sockets = psutil.Process(stack.status().process(name).pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


async def test_calls_and_waiting_tasks_are_counted(spare_world):
    world = spare_world  # Other tests use up the shared stack's series.
    agent, inner = await serve_tools(world), world.id("inner@1.0.0")
    for text in ("a", "b", "no"):
        await agent.call(inner, {"text": text})
    await agent.call(world.id("made_up"), {})
    await world.audit(4, capability=None, caller=f"{world.domain}-2")

    def ack(name, **labels):
        return measured(world.stack, "ack", name, capability=inner, **labels)

    await eventually(lambda: ack("reach_calls_total") == 3)
    assert (ack("reach_calls_total", status="ok"), ack("reach_calls_total", status="tool_error")) == (2, 1)
    assert ack("reach_call_seconds_bucket", le="+Inf") == ack("reach_call_seconds_count") == 3
    assert "made_up" not in str(scrape(world.stack, "ack"))

    await world.operator.control("pause", glob=world.id("*"))
    await agent.submit(inner, {"text": "later"})
    assert measured(world.stack, "control", "reach_tasks_waiting", capability=inner) == 1
    await eventually(lambda: measured(world.stack, "control", "reach_providers", capability=inner) == 1)
    await world.operator.control("resume", glob=world.id("*"))


def test_buckets_include_their_bound_and_series_are_limited():
    counts = CallCounts({"d/x@1.0.0", "d/y@1.0.0"}, most_capabilities=1)
    receipt, other = record(status="accepted", status_code=202), record(capability="d/y@1.0.0")
    counts.add([record(), record(elapsed_ms=11, retry_count=2), receipt, other], now=3_000)
    values = {(each.metric + each.suffix, *each.labels): each.value for each in counts.samples(3_000)}
    buckets = [values["reach_call_seconds_bucket", "d/x@1.0.0", le] for le in ("0.005", "0.01", "0.025")]
    assert buckets == [0, 1, 2]
    assert values["reach_call_seconds_sum", "d/x@1.0.0"] == 0.021
    assert values["reach_retries_total", "d/x@1.0.0"] == 2
    assert values["reach_calls_total", "other", "ok"] == 1
    assert values["reach_audit_lag_seconds",] == 2
    assert next(counts.samples(60_000)).value == 0


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            allowed = self.path == "/v1/traces" and self.headers["x-key"] == "a b=c"
            if allowed:
                [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
                server.spans += resource.scope_spans[0].spans
            self.send_response(200 if allowed else 401)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def traced(spare_stack, receiver):
    """The spare stack, with an ack worker that sends spans."""
    file = spare_stack.home / "broker.env"
    before = file.read_text()
    file.write_text(f"{before}REACH_OTLP_ENDPOINT={receiver.url}\nREACH_OTLP_HEADERS=x-key=a%20b=c\n")
    spare_stack.hold("ack")
    spare_stack.release("ack")
    file.write_text(before)


async def test_spans_join_the_hosts_trace_and_hold_no_values(traced, spare_world, receiver):
    world = spare_world
    agent = (await serve_tools(world)).bind(subject="ada@example.org")
    with TracerProvider().get_tracer("host").start_as_current_span("turn") as host:
        assert (await agent.call(world.id("outer"), {"text": "private words"})).ok
        await agent.call(world.id("inner"), {"text": "no"})
    context = host.get_span_context()

    def ours():
        return [span for span in receiver.spans if span.trace_id == context.trace_id.to_bytes(16)]

    await eventually(lambda: len(ours()) == 3)
    outer, nested, refused = sorted(ours(), key=lambda span: (span.status.code, "inner" in span.name))
    assert outer.name == f"execute {world.id('outer@1.0.0')}"
    assert outer.parent_span_id == refused.parent_span_id == context.span_id.to_bytes(8)
    assert nested.parent_span_id == outer.span_id
    assert outer.start_time_unix_nano <= nested.start_time_unix_nano <= outer.end_time_unix_nano
    assert (outer.status.code, refused.status.code) == (0, 2)
    assert not re.search("private words|ada@", str(receiver.spans))

    credentials = await world.identity(allow=[world.id("*")])
    trace, parent = ids.new_id(), ids.new_id()[:16]
    gateway, header = world.stack.status().addresses["gateway"], f"00-{trace}-{parent}-01"
    answer = await call_over_http(gateway, credentials, world.id("inner"), {"text": "a"}, traceparent=header)
    assert answer["trace_id"] == trace
    [span] = await eventually(lambda: [span for span in receiver.spans if span.trace_id.hex() == trace])
    assert span.parent_span_id.hex() == parent


@pytest.mark.parametrize(("share", "sent"), [(0, []), (0.5, ["8", "f"]), (1, ["0", "7", "8", "f"])])
async def test_sampling_goes_by_the_trace_id(receiver, share, sent):
    settings = TelemetrySettings(otlp_endpoint=receiver.url, otlp_headers="x-key=a b=c", otlp_sample=share)
    exporter = SpanExporter(settings)
    exporter.add(record(trace_id=digit * 32, parent_span="not a span id") for digit in "078f")
    await eventually(lambda: exporter.fates["sent"] == len(sent))
    await exporter.close()
    assert [span.trace_id.hex()[0] for span in receiver.spans] == sent


def test_the_records_of_one_task_make_different_spans():
    task = {"task_id": "ab" * 16, "span": "ab" * 8}
    settlements = [record(id=audit_id(1_000, f"{'ab' * 7}{number:02x}"), **task) for number in (1, 2)]
    others = [record(status_code=202, **task), record(status_code=504, **task), record(replayed=True, **task)]
    [resource] = ExportTraceServiceRequest.FromString(encode([*settlements, *others])).resource_spans
    span_ids = [span.span_id.hex() for span in resource.scope_spans[0].spans]
    assert span_ids[0] == task["span"] and len(set(span_ids)) == 5


async def test_a_receiver_that_refuses_costs_only_spans(receiver):
    exporter = SpanExporter(TelemetrySettings(otlp_endpoint=receiver.url))
    exporter.add([record()] * (MOST_WAITING + 7))
    assert exporter.fates["dropped"] == 7
    await eventually(lambda: exporter.fates["dropped"] == MOST_WAITING + 7)
    await exporter.close()


def expressions():
    rules = yaml.safe_load((ROOT / "infra/prometheus/alerts.yml").read_text())
    dashboard = json.loads((ROOT / "infra/grafana/agent-reach.json").read_text())
    yield from (rule["expr"] for group in rules["groups"] for rule in group["rules"])
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ()))


async def test_rules_and_panels_name_only_metrics_and_labels_that_exist(traced, spare_world):
    world = spare_world
    agent = await serve_tools(world)
    await agent.call(world.id("inner"), {"text": "a"})
    await agent.ask("no.such.method", {})
    served = {"up": set()}

    def everything_is_served():
        for sample in (*scrape(world.stack, "ack"), *scrape(world.stack, "control")):
            served[sample.name] = set(sample.labels)
        return {name.removesuffix("_bucket") for name in served} >= set(METRICS)

    await eventually(everything_is_served)
    for expression in expressions():
        names = re.findall(r"\b(?:up|reach_\w+|process_\w+)\b", expression)
        assert names and set(names) <= set(served), expression
        grouped = ",".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", expression))
        labels = {*re.findall(r"\w+", grouped), *re.findall(r'(\w+)(?:=|!=|=~|!~)"', expression)}
        assert labels <= {"job", "instance"}.union(*(served[name] for name in names)), expression


@pytest.mark.slow
async def test_a_worker_without_rabbitmq_is_alive_but_not_ready(spare_stack):
    url = metrics_urls(spare_stack)["control"]
    spare_stack.hold("rabbitmq")
    try:
        await eventually(lambda: get(f"{url}/readyz").status_code == 503)
        assert get(f"{url}/healthz").status_code == 200
        assert measured(spare_stack, "control", "reach_mongodb_reachable") == 1
    finally:
        spare_stack.release("rabbitmq")
    await eventually(lambda: get(f"{url}/readyz").status_code == 200, 60)


@pytest.mark.slow
async def test_prometheus_scrapes_the_stack_runs_every_query_and_raises_an_alert(spare_world, tmp_path):
    world = spare_world
    config = yaml.safe_load((ROOT / "infra/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config["rule_files"] = [str(ROOT / "infra/prometheus/alerts.yml")]
    [job] = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["file_sd_configs"] = [{"files": [str(world.stack.home / "metrics-targets.json")]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    program = install(Package("Prometheus", "prometheus", "prometheus", "PATH"), default_cache())
    agent = await serve_tools(world)
    await agent.call(world.id("outer"), {"text": "no"})  # It raises after it has started.

    with closing(PortClaims(default_cache() / "ports")) as claims:
        port = claims.claim([])
        command = [program / "bin/prometheus", f"--web.listen-address=127.0.0.1:{port}"]

        def query(expression):
            asked = urlencode({"query": expression.replace("$__rate_interval", "1m")})
            return (
                get(f"http://127.0.0.1:{port}/api/v1/query?{asked}")
                .raise_for_status()
                .json()["data"]["result"]
            )

        with subprocess.Popen(command, cwd=tmp_path) as prometheus:
            try:
                await eventually(lambda: accepts(port) and get(f"http://127.0.0.1:{port}/-/ready").is_success)
                await eventually(lambda: len(query("up == 1")) == len(metrics_urls(world.stack)), 60)
                await eventually(lambda: query('ALERTS{alertname="ReachOutcomeUnknown"}'), 60)
                for expression in expressions():
                    query(expression)
            finally:
                prometheus.terminate()
