import { ask } from "../api.js";
import { detailsButton } from "../dialogs.js";
import { h } from "../dom.js";
import { NONE } from "../format.js";
import { live } from "../live.js";
import { link } from "../route.js";
import { badge, card, field, filters, heading, json, table } from "../widgets.js";

const MOST_ROWS = 200;
const BY_ROLE = {
  operator: { allow: "everything", approve: "everything" },
  gateway: { allow: "acts for others" },
  dev: { allow: "what it provides", provide: "anything new" },
};

const rights = (kind, tone, show = String) => (identity) =>
  identity[kind].length
    ? h("div.row", identity[kind].map((grant) => badge(`${tone}.glob`, show(grant))))
    : h("span.muted", BY_ROLE[identity.role]?.[kind] ?? NONE);

function withTerms({ glob, approval, params, from_user: fromUser }) {
  const terms = [approval && "approval", params && "limited parameters", Object.keys(fromUser).length && "bound to user"].filter(Boolean);
  return terms.length ? `${glob} (${terms.join(", ")})` : glob;
}

const COLUMNS = [
  ["Identity", ({ name, role }) => [name, " ", role !== "agent" && badge("plain", "built in")], "nowrap"],
  ["May call", rights("allow", "accent", withTerms)],
  ["May provide", rights("provide", "good")],
  ["May approve", rights("approve", "warn")],
  ["", (identity) => h("div.row",
    h("a", { href: link("audit", { caller: identity.name }) }, "Audit"),
    detailsButton(identity.name, () => json(identity))), "number"],
];

export default function identities({ search = "" }) {
  function draw(all) {
    const found = all.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
    const note = found.length > MOST_ROWS ? `the first ${MOST_ROWS} of ${found.length}` : `${found.length} identities`;
    return card("Grants", note, table(COLUMNS, found.slice(0, MOST_ROWS), "No identity matches. `reach agent add` makes one."));
  }
  return [
    heading("Identities", ["Who may do what. Change it with ", h("code", "reach agent grant"), " and ", h("code", "revoke"), "."]),
    filters("Filter", field("Name contains", "search", search, {}, "wide")),
    live(() => ask("identity.list"), draw, 10_000),
  ];
}
