import { ask } from "../api.js";
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { NONE, duration, number, percent } from "../format.js";
import { live } from "../live.js";
import { here, link } from "../route.js";
import { banner, figures, heading, tabs } from "../widgets.js";

const PERIODS = { "5m": "5 min", "1h": "1 hour", "24h": "24 hours" };
const STAGES = {
  discover: ["Discover", "blue"],
  propose: ["Propose", "pink"],
  execute: ["Execute", "accent"],
  ledger: ["Tasks", "warn"],
  provider: ["Providers", "good"],
  ack: ["Ack", "muted"],
};
const FOLLOW_UPS = {
  approvals: ["Review", link("tasks", { view: "approvals" })],
  dead_letters: ["Inspect", link("tasks", { view: "dead" })],
  outcome_unknown: ["Resolve", link("tasks", { status: "outcome_unknown" })],
  alerts: ["See alerts", link("alerts")],
};

function followUp({ kind, stage, capability }) {
  if (!capability) return FOLLOW_UPS[kind];
  if (stage === "ledger") return ["See tasks", link("tasks", { capability, state: "queued" })];
  return ["See capability", link("capabilities", { id: capability })];
}

function findingBanner(finding) {
  const [label, href] = followUp(finding) ?? [];
  return banner(finding.severity, finding.message, finding.fix, label && h("a", { href }, `${label} →`));
}

function stageCard(row, findings) {
  const [label, colour] = STAGES[row.stage];
  const severity = findings.find((each) => each.stage === row.stage)?.severity ?? "";
  const isEstimate = row.waiting > 0 && row.stage !== "ledger";
  const facts = {
    "calls/s": number(row.rate),
    wait: row.waiting ? duration(row.wait_ms) : NONE,
    consumers: number(row.consumers),
  };
  return h(`section.card.stage.${severity}`, { "data-stage": row.stage },
    h("h2", h("i.swatch", { style: { background: `var(--${colour})` } }), label),
    h("p", h("b", isEstimate && "~", number(row.waiting)), h("span.muted.small", " waiting")),
    h("dl", Object.entries(facts).map(([name, value]) => [h("dt", name), h("dd", value)])));
}

const totalsOf = ({ totals, counts }, period) =>
  figures([
    [`Calls in ${PERIODS[period]}`, number(totals.calls)],
    ["Success rate", percent(totals.success_rate)],
    ["P50", duration(totals.p50_ms)],
    ["P95", duration(totals.p95_ms)],
    ["Tasks running", number(counts.running)],
    ["Tasks scheduled", number(counts.scheduled)],
  ]);

function makeCharts() {
  const lines = Object.values(STAGES);
  const byStage = (name) => (history) => Object.keys(STAGES).map((stage) => history[name][stage]);
  return [
    [chart("Depth", "calls waiting", lines, number, { whole: true }), byStage("waiting")],
    [chart("Rate", "calls a second", lines, number), byStage("rate")],
    [chart("Waiting time", "of the oldest call", lines, duration, { whole: true }), byStage("wait_ms")],
    [
      chart("Outcomes", "calls a second", [["Succeeded", "good"], ["Refused", "warn"], ["Failed", "bad"]], number),
      ({ outcomes }) => [outcomes.ok, outcomes.refused, outcomes.failed],
    ],
    [
      chart("Latency", "of successful calls", [["P50", "accent"], ["P95", "pink"]], duration, { whole: true }),
      ({ latency }) => [latency.p50_ms, latency.p95_ms],
    ],
    [chart("Consumers", "workers and providers", lines, number, { whole: true, stepped: true }), byStage("consumers")],
  ];
}

export default function queues({ period = "5m" }) {
  const charts = makeCharts();
  const plots = h("div.charts", { hidden: "" }, charts.map(([each]) => each.element));

  function draw(pipeline) {
    const { findings, stages, history, counts } = pipeline;
    // During an outage there is no history to read, and the charts keep what led up to it.
    if (history?.at.length) {
      plots.hidden = false;
      for (const [each, pick] of charts) each.update(history.at, pick(history));
    }
    const isFlowing = findings.every((each) => each.severity === "notice");
    return [
      h("div.stack.findings", isFlowing && banner("good", "Nothing is stuck", "Every stage has a worker, and no backlog is held up."), findings.map(findingBanner)),
      stages && h("div.pipeline", stages.filter((row) => row.stage in STAGES).map((row) => stageCard(row, findings))),
      counts && totalsOf(pipeline, period),
    ];
  }

  return [
    heading("Queues", "The pipeline from stage to provider, live.", tabs(PERIODS, period, (each) => here({ period: each }))),
    live(() => ask("pipeline", { period }), draw),
    plots,
  ];
}
