// Parts that several pages use.

import { h } from "./dom.js";
import { NONE, moment, words } from "./format.js";
import { here, link } from "./route.js";

export const heading = (title, subtitle, ...tools) =>
  h("header", h("div", h("h1", title), h("p.muted", subtitle)), tools);

export const card = (title, note, ...body) =>
  h("section.card", title && h("header", h("h2", title), h("span.muted.small", note)), body);

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** What stands between backticks is a command. */
export const withCommands = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));

export const banner = (tone, message, detail, action) =>
  h(`div.banner.${tone}`, h("div", h("strong", withCommands(message)), detail && h("span.muted.small", withCommands(detail))), action);

export const isDenial = (status) => status === "denied" || status === "unauthenticated";

const STATUS_TONES = {
  ok: "good",
  accepted: "accent",
  awaiting_approval: "accent",
  cancelled: "plain",
  ...Object.fromEntries(
    ["bad_request", "invalid_params", "not_found", "conflict", "retired", "too_large", "rate_limited"].map((name) => [name, "warn"]),
  ),
};

export const toneOf = (status) => STATUS_TONES[status] ?? "bad";

export const statusBadge = ({ status, status_code: code }) =>
  badge(toneOf(status) + (isDenial(status) ? ".solid" : ""), `${code ?? ""} ${words(status)}`.trim());

export const healthBadge = (health) =>
  badge({ healthy: "good", degraded: "warn", circuit_open: "bad", offline: "plain" }[health], words(health));

export const meter = (tone, share) => h(`span.meter.${tone}`, h("i", { style: { width: `${share * 100}%` } }));

export const time = (ms) => h("span.muted.nowrap", { title: new Date(ms).toISOString() }, moment(ms));

export const json = (value) => h("pre", JSON.stringify(value, null, 2));

export const traceLink = (id) => (id ? h("a.mono", { href: link("traces", { id }), title: id }, id.slice(0, 8)) : NONE);

export function capabilityLink(id) {
  const [path, version] = id.split("@");
  return h("a", { href: link("capabilities", { id }) }, path, version && h("span.muted.small", ` @${version}`));
}

/** Each figure is [label, value, tone]. */
export const figures = (list) =>
  h("div.card.figures", list.map(([label, value, tone = ""]) => h(`div.${tone}`, h("span.muted.small", label), h("b", value))));

/** Each column is [title, cell of a row, class]. */
export function table(columns, rows, empty, isFlagged = () => false) {
  if (!rows.length) return h("p.empty", withCommands(empty));
  const line = (row) =>
    h(isFlagged(row) ? "tr.flagged" : "tr", columns.map(([, cell, kind = ""]) => h(`td.${kind}`, [cell(row) ?? NONE])));
  const head = h("tr", columns.map(([title, , kind = ""]) => h(`th.${kind}`, title)));
  return h("div.scroll", h("table", h("thead", head), h("tbody", rows.map(line))));
}

/** `choices` maps each value to its label. `address` gives the link for a value. */
export const tabs = (choices, chosen, address) =>
  h("div.tabs", Object.entries(choices).map(([value, label]) => h("a", { href: address(value), "aria-current": value === chosen }, label)));

export const field = (label, name, value, attributes = {}, kind = "") =>
  h(`label.${kind}`, label, h("input", { name, value, autocomplete: "off", spellcheck: false, ...attributes }));

export function choice(label, name, value, options) {
  const select = h("select", { name, onchange: () => select.form.requestSubmit() },
    Object.entries(options).map(([each, text]) => h("option", { value: each }, text)));
  select.value = value ?? "";
  return h("label", label, select);
}

/** A form whose fields become the page's parameters. It goes back to the first page of results. */
export function filters(action, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    location.hash = here({ after: "", offset: "", ...Object.fromEntries(given) });
  };
  return h("form", { onsubmit }, fields, h("button.primary", action));
}

/** For lists that come newest first. `last` is the id of a full page's last row. */
export const pager = (after, last) =>
  (after || last) &&
  h("div.row.pager", after && h("a", { href: here({ after: "" }) }, "Newest"), last && h("a", { href: here({ after: last }) }, "Older"));
