// The search box: Discover itself, asked on behalf of any identity.

import { ask } from "../api.js";
import { fill, h } from "../dom.js";
import { once } from "../live.js";
import { badge, capabilityLink, card, field, filters, healthBadge, meter, table } from "../widgets.js";

const VERDICTS = { clear: ["good", "clear match"], close_call: ["warn", "close call"], no_good_match: ["plain", "no good match"] };

const ranking = ({ verdict, candidates }) =>
  table([
    [["Candidate ", badge(...VERDICTS[verdict])], (row) => capabilityLink(row.capability_id), "clip"],
    ["Description", (row) => row.description, "clip.muted"],
    ["Health", (row) => healthBadge(row.health)],
    ["Score", (row) => h("div.row", row.score.toFixed(3), meter("accent", row.score)), "number"],
  ], candidates, "This identity finds nothing for that request.");

export function discoverBox({ query, identity = "operator" }) {
  const names = h("datalist", { id: "identities" });
  // Without the suggestions a name can still be typed, and the list below reports the failure.
  ask("identity.list").then((all) => fill(names, all.map(({ name }) => h("option", { value: name }))), () => {});
  return card("Try Discover", "the scores exactly as an identity would get them",
    h("div.padded", filters("Discover",
      field("Request", "query", query, { placeholder: "Will it rain in Oslo on Saturday?" }, "wide"),
      field("As identity", "identity", identity === "operator" ? "" : identity, { list: "identities", placeholder: "operator" }), names)),
    query && once(() => ask("discover", { query, identity }), ranking));
}
