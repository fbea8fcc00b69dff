import { ask } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, number } from "../format.js";
import { live } from "../live.js";
import { here, link } from "../route.js";
import { badge, banner, capabilityLink, card, field, figures, filters, heading, isDenial, statusBadge, table, tabs, time, toneOf, traceLink } from "../widgets.js";

const KINDS = { "": "All", chains: "Several calls", retried: "Retried", failed: "With failures" };
const DEEPEST_INDENT = 8;

const recent = (rows) =>
  card("Recent traces", "among the newest audit records", table([
    ["Trace", (row) => traceLink(row.trace_id)],
    ["Started", (row) => time(row.started_at)],
    ["Caller", (row) => row.caller],
    ["First call", (row) => row.capability ?? row.method, "clip"],
    ["Status", statusBadge],
    ["Calls", (row) => row.calls, "number"],
    ["Retries", (row) => row.retries || null, "number"],
    ["Took", (row) => duration(row.duration_ms), "number"],
  ], rows, "No such trace lately. `reach demo --live` makes some."));

function label(row) {
  const style = { paddingLeft: `${Math.min(row.depth, DEEPEST_INDENT) * 18}px` };
  if (row.attempt) return h("div.muted.small", { style }, `attempt ${row.attempt}`);
  return h("div", { style },
    h("div.row", row.depth > 0 && h("span.muted", "↳"), row.stage !== "execute" && badge("plain", row.stage),
      row.capability ? capabilityLink(row.capability) : row.method, row.notes.map((note) => badge("accent.glob", note))),
    h("div.muted.small", [row.caller, row.provider].filter(Boolean).join(" → ")));
}

function waterfall(trace) {
  const total = trace.duration_ms || 1;
  const share = (ms) => `${(100 * ms) / total}%`;
  const bar = (row) =>
    h(`div.track.${row.status === "ok" ? "accent" : toneOf(row.status)}.${row.attempt ? "attempt" : ""}`,
      h("i", { style: { left: share(row.start_ms), width: share(row.elapsed_ms) }, title: `starts at ${duration(row.start_ms)}` }));
  const rows = trace.spans.flatMap((span) => [
    span,
    ...span.attempts.map((each, place) => ({ ...each, attempt: place + 1, depth: span.depth + 1 })),
  ]);
  const ruler = h("div.ruler", [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", duration(part * total))));
  const agents = new Set(trace.spans.flatMap((span) => [span.caller, span.provider]).filter(Boolean));
  return [
    figures([
      ["Started", moment(trace.started_at)],
      ["Took", duration(trace.duration_ms)],
      ["Calls", number(trace.spans.length)],
      ["Identities", number(agents.size)],
      ["Retries", number(trace.spans.reduce((sum, span) => sum + (span.retry_count ?? 0), 0))],
    ]),
    trace.cut && banner("warning", "This trace is longer than what is shown", "The audit has all of it."),
    card("Waterfall", "", table([
      ["Call", label],
      ["Status", statusBadge],
      ["Took", (row) => duration(row.elapsed_ms), "number"],
      [ruler, bar],
    ], rows, "", (row) => isDenial(row.status))),
    h("a", { href: link("audit", { trace_id: trace.trace_id }) }, "Its records in the audit →"),
  ];
}

export default function traces({ id, only = "" }) {
  if (id) {
    return [
      heading(`Trace ${id}`, h("a", { href: link("traces") }, "← Recent traces")),
      live(() => ask("trace.get", { id }), waterfall),
    ];
  }
  return [
    heading("Traces", "One request across agents, retries and handoffs.", tabs(KINDS, only, (each) => here({ only: each }))),
    filters("Open", field("Trace id or task id", "id", "", {}, "wide")),
    live(() => ask("trace.list", { only }), recent, 5000),
  ];
}
