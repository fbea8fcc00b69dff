// Regions that keep themselves up to date while they are on the page and the tab is in view.

import { fill, h } from "./dom.js";
import { banner } from "./widgets.js";

const REFRESH_MS = 2500;
// Each refusal is audited, so a page that is left open on an error asks less often.
const AFTER_ERROR_MS = 15_000;

/** `draw` runs only when the data has changed. The last data stays in view under an error. */
export function live(load, draw, everyMs = REFRESH_MS) {
  const problem = h("div.stack");
  const content = h("div.stack", h("p.empty", "Loading…"));
  const region = h("div.stack", problem, content);
  let shown, timer;

  async function refresh() {
    let pauseMs = everyMs;
    try {
      const data = await load();
      const text = JSON.stringify(data);
      const isSelecting = !getSelection().isCollapsed && content.contains(getSelection().anchorNode);
      if (text !== shown && !isSelecting) {
        fill(content, draw(data));
        shown = text;
      }
      fill(problem);
    } catch (error) {
      fill(problem, banner("bad", error.message, shown && "What is below is out of date."));
      if (!shown) fill(content);
      pauseMs = Math.max(everyMs, AFTER_ERROR_MS);
    }
    clearTimeout(timer);
    if (everyMs) timer = setTimeout(tick, pauseMs);
  }

  function tick() {
    if (!region.isConnected) return;
    // A list must not move while someone is reaching for one of its buttons.
    if (document.hidden || region.querySelector("tbody:hover button")) timer = setTimeout(tick, everyMs);
    else refresh();
  }

  region.classList.add("live");
  region.addEventListener("refresh", refresh);
  refresh();
  return region;
}

export const once = (load, draw) => live(load, draw, 0);

export function refreshAll() {
  for (const region of document.querySelectorAll(".live")) region.dispatchEvent(new Event("refresh"));
}
