import { ask } from "../api.js";
import { h } from "../dom.js";
import { NONE, clock, duration, number, percent, words } from "../format.js";
import { live } from "../live.js";
import { here, link } from "../route.js";
import { badge, banner, capabilityLink, card, choice, field, figures, filters, heading, healthBadge, json, meter, table } from "../widgets.js";
import { discoverBox } from "./discover.js";

const PAGE = 50;
const HEALTH = { "": "Any", healthy: "Healthy", degraded: "Degraded", circuit_open: "Circuit open", offline: "Offline" };

const marks = (row) =>
  h("div.row", healthBadge(row.health), row.state !== "active" && badge("warn", row.state),
    row.paused && badge("warn", "paused"), row.pinned && badge("accent", "pinned"));

function success(share) {
  if (share == null) return NONE;
  return h("div.row", percent(share), meter(share >= 0.98 ? "good" : share >= 0.8 ? "warn" : "bad", share));
}

const name = (row) => [
  h("div.clip", capabilityLink(row.id), row.version_count > 1 && h("span.muted.small", ` · ${row.version_count} versions`)),
  h("div.clip.muted.small", row.description),
  row.hints.map((hint) => h("div.clip.small.toned.warn", { title: hint }, hint)),
];

const COLUMNS = [
  ["Capability", name],
  ["Health", marks],
  ["Breaker", (row) => h(row.breaker === "closed" ? "span.muted" : "span.toned.bad", words(row.breaker)), "nowrap"],
  ["Replicas", (row) => row.replicas, "number"],
  ["Calls", (row) => number(row.figures?.calls), "number"],
  ["Success", (row) => success(row.figures?.success_rate), "number"],
  ["P50", (row) => duration(row.figures?.p50_ms), "number"],
  ["P95", (row) => duration(row.figures?.p95_ms), "number"],
];

function board({ total, health, since, capabilities: rows }, offset) {
  const states = Object.entries(health).map(([state, count]) => `${number(count)} ${words(state)}`);
  const empty = "No capability matches. `reach register` or a provider adds one.";
  return card("Registry", [...states, `figures since ${clock(since)}`].join(" · "),
    table(COLUMNS, rows, empty),
    total > PAGE && h("div.row.pager",
      h("span.muted", `${number(offset + 1)} to ${number(offset + rows.length)} of ${number(total)}`),
      offset > 0 && h("a", { href: here({ offset: Math.max(0, offset - PAGE) }) }, "Previous"),
      offset + PAGE < total && h("a", { href: here({ offset: offset + PAGE }) }, "Next")));
}

function report(found) {
  const { calls, success_rate: rate, p50_ms: p50, p95_ms: p95, refused } = found.figures ?? {};
  return [
    figures([
      [`Calls since ${clock(found.since)}`, number(calls)],
      ["Success rate", percent(rate)],
      ["P50", duration(p50)],
      ["P95", duration(p95)],
      ["Refused", number(refused)],
    ]),
    found.hints.map((hint) => banner("notice", "Hint", hint)),
    card("About", `owned by ${found.owner ?? "nobody yet"} · ${found.idempotent ? "idempotent" : "not idempotent"}`,
      h("div.padded.stack", h("p.prose", found.description), found.examples.map((each) => h("p.prose.muted", `“${each}”`)))),
    card("Versions", "", table([["Version", (row) => capabilityLink(row.id)], ...COLUMNS.slice(1)], found.versions, "")),
    h("div.columns",
      card("Parameters", "", h("div.padded", json(found.input_schema))),
      found.output_schema && card("Result", "", h("div.padded", json(found.output_schema)))),
  ];
}

export default function capabilities(params) {
  const { id, search, health } = params;
  if (id) {
    return [
      heading(id, h("a", { href: link("capabilities") }, "← All capabilities"), h("a", { href: link("audit", { capability: id }) }, "Its calls in the audit →")),
      live(() => ask("capability.report", { capability: id }), report, 10_000),
    ];
  }
  const offset = Number(params.offset ?? 0);
  return [
    heading("Capabilities", "Failing ones first, then the busiest."),
    discoverBox(params),
    filters("Filter", field("Id or owner contains", "search", search, {}, "wide"), choice("Health", "health", health, HEALTH)),
    live(() => ask("capability.board", { search, health, offset, limit: PAGE }), (found) => board(found, offset), 5000),
  ];
}
