import { ask, download } from "../api.js";
import { detailsButton, reporting } from "../dialogs.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { live } from "../live.js";
import { here, link } from "../route.js";
import { card, choice, field, filters, heading, isDenial, json, pager, statusBadge, table, time, traceLink } from "../widgets.js";
import { STATUSES } from "./statuses.js";

const PAGE = 50;

const narrowTo = (name, value) => value && h("a", { href: here({ [name]: value, after: "" }) }, value);

const subject = (record) =>
  record.capability ? narrowTo("capability", record.capability) : [record.method, " ", h("span.muted.small", record.target)];

const COLUMNS = [
  ["Time", (record) => time(record.at)],
  ["Status", statusBadge],
  ["Identity", (record) => narrowTo("caller", record.caller), "nowrap"],
  ["Stage", (record) => record.stage, "muted"],
  ["Capability or action", subject, "clip"],
  ["Session", (record) => narrowTo("session_id", record.session_id), "clip"],
  ["Took", (record) => duration(record.elapsed_ms), "number"],
  ["Trace", (record) => traceLink(record.trace_id)],
  ["", (record) => detailsButton("Audit record", () => json(record)), "number"],
];

async function save(query) {
  const href = URL.createObjectURL(await download("audit.csv", query));
  h("a", { href, download: "audit.csv" }).click();
  URL.revokeObjectURL(href);
}

export default function audit({ caller, capability, status, session_id, trace_id, from, to, after }) {
  // The fields count whole minutes, and the last minute is included.
  const times = { since: from && Date.parse(from), until: to && Date.parse(to) + 59_999 };
  const query = { caller, capability, status, session_id, trace_id, ...times };
  const draw = (rows) =>
    card(trace_id && "One trace", trace_id,
      table(COLUMNS, rows, "No record matches.", (record) => isDenial(record.status)),
      pager(after, rows.length === PAGE && rows.at(-1).id));
  return [
    heading("Audit", "Who called what, and how it ended. Values show only where a capability marks them as safe.",
      h("div.row",
        h("button", { onclick: () => (location.hash = here({ status: "denied", after: "" })) }, "Denials only"),
        h("button", { onclick: () => (location.hash = link("audit")) }, "Clear filters"),
        h("button", { onclick: reporting(() => save(query)), title: "The newest 10,000 that match" }, "Export CSV"))),
    filters("Filter",
      field("Identity", "caller", caller), field("Capability", "capability", capability, { placeholder: "ops/*" }),
      choice("Status", "status", status, STATUSES), field("Session", "session_id", session_id),
      field("From", "from", from, { type: "datetime-local" }), field("To", "to", to, { type: "datetime-local" })),
    live(() => ask("audit.find", { ...query, after, limit: PAGE }), draw, 5000),
  ];
}
