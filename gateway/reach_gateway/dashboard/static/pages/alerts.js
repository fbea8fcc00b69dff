import { ask } from "../api.js";
import { number, words } from "../format.js";
import { live } from "../live.js";
import { here } from "../route.js";
import { badge, capabilityLink, card, field, filters, heading, statusBadge, table, tabs, time, withCommands } from "../widgets.js";

const alertTable = (rows) =>
  card("Alerts", "newest first", table([
    ["Raised", (alert) => time(alert.at)],
    ["Kind", (alert) => badge(alert.open ? "warn" : "plain", words(alert.kind) + (alert.open ? "" : ", closed"))],
    ["What to do", (alert) => withCommands(alert.message), "prose"],
  ], rows, "No alert."));

const digest = ({ week, partial, failures }) =>
  card("Weekly digest", `${week}${partial ? " so far" : ""} · the commonest failures`, table([
    ["Capability", (row) => capabilityLink(row.capability), "clip"],
    ["Status", statusBadge],
    ["Failures", (row) => number(row.count), "number"],
    ["Of calls", (row) => number(row.calls), "number"],
    ["When", (row) => row.when],
    ["What repaired it", (row) => row.repair && withCommands(row.repair), "prose"],
  ], failures, "No failure that week."));

export default function alerts({ show = "", week }) {
  return [
    heading("Alerts", "What needs an operator, and what went wrong this week.", tabs({ "": "Open", all: "All" }, show, (each) => here({ show: each }))),
    live(() => ask("alert.list", { open: show !== "all" }), alertTable, 5000),
    live(() => ask("digest.get", { week }), digest, 60_000),
    filters("Show digest", field("Another week, such as 2027-W01, or “current”", "week", week)),
  ];
}
