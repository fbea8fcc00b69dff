import { ask } from "../api.js";
import { detailsButton } from "../dialogs.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { link } from "../route.js";
import { badge, card, field, filters, heading, json, table } from "../widgets.js";

const MOST_ROWS = 200;
const ROLES = { operator: "everything", gateway: "acts for others", dev: "what it provides" };

const globs = (tone, list) => (list.length ? h("div.row", list.map((glob) => badge(`${tone}.glob`, glob))) : null);

function withTerms({ glob, approval, params, from_user: fromUser }) {
  const terms = [approval && "approval", params && "limited parameters", Object.keys(fromUser).length && "bound to user"].filter(Boolean);
  return terms.length ? `${glob} (${terms.join(", ")})` : glob;
}

const COLUMNS = [
  ["Identity", ({ name, role }) => [name, " ", role !== "agent" && badge("plain", "built in")], "nowrap"],
  ["May call", ({ allow, role }) => globs("accent", allow.map(withTerms)) ?? h("span.muted", ROLES[role] ?? "nothing")],
  ["May provide", ({ provide }) => globs("good", provide)],
  ["May approve", ({ approve }) => globs("warn", approve)],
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
