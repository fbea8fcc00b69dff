// The frame: log-in, navigation, the theme, and the state of the whole broker at a glance.

import { ask, logIn, logOut } from "./api.js";
import { reporting } from "./dialogs.js";
import { fill, h, icon } from "./dom.js";
import { live } from "./live.js";
import alerts from "./pages/alerts.js";
import audit from "./pages/audit.js";
import capabilities from "./pages/capabilities.js";
import identities from "./pages/identities.js";
import queues from "./pages/queues.js";
import tasks from "./pages/tasks.js";
import traces from "./pages/traces.js";
import { current, link } from "./route.js";
import { badge, withCommands } from "./widgets.js";

const PAGES = new Map([
  ["queues", [queues, "Queues", "M3 12h4l3-8 4 16 3-8h4"]],
  ["capabilities", [capabilities, "Capabilities", "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z"]],
  ["traces", [traces, "Traces", "M3 6h12M7 12h10M12 18h9"]],
  ["tasks", [tasks, "Tasks", "M4 4h16v16H4zM8 12l3 3 5-6"]],
  ["audit", [audit, "Audit", "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6z"]],
  ["identities", [identities, "Identities", "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 21c1-7 15-7 16 0"]],
  ["alerts", [alerts, "Alerts", "M4 17h16l-2-3V9A6 6 0 0 0 6 9v5zM10 21h4"]],
]);
const PULSE_MS = 5000;
const find = (selector) => document.querySelector(selector);
const counters = { tasks: h("span.badge.accent", { hidden: "" }), alerts: h("span.badge.warn", { hidden: "" }) };

function show(draw) {
  dispatchEvent(new Event("leave-page"));
  fill(find("main"), draw());
}

function showLoggedOut(message) {
  document.body.classList.add("logged-out");
  fill(find("#pulse"));
  show(() => h("div.card.welcome", h("img", { src: "logo.svg", alt: "" }), h("h1", "Agent-Reach"), h("p.muted", withCommands(message))));
}

function drawPulse({ findings, counts }) {
  for (const [name, count] of Object.entries({ tasks: counts?.awaiting_approval, alerts: counts?.alerts })) {
    fill(counters[name], count).hidden = !count;
  }
  const problems = findings.filter((each) => each.severity !== "notice");
  if (!problems.length) return badge("good", "● All flowing");
  return badge(problems[0].severity, `● ${problems.length} problem${problems.length > 1 ? "s" : ""}`);
}

async function navigate() {
  const token = location.hash.match(/^#login=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", link("queues"));
    // An old link does no harm to someone who is still logged in.
    const refusal = await logIn(token).catch((error) => ask("pipeline").then(() => null, () => error));
    if (refusal) return showLoggedOut(refusal.message);
  }
  const { name, params } = current();
  const [page, title] = PAGES.get(name) ?? PAGES.get("queues");
  document.title = `${title} · Agent-Reach`;
  document.body.classList.remove("logged-out");
  fill(find("nav"), [...PAGES].map(([each, [draw, label, outline]]) =>
    h("a", { href: link(each), "aria-current": draw === page && "page" }, icon(outline), label, counters[each])));
  if (!find("#pulse .live")) fill(find("#pulse"), live(() => ask("pipeline"), drawPulse, PULSE_MS));
  show(() => page(params));
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme));
  navigate();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
find("#theme").addEventListener("click", switchTheme);
find("#logout").addEventListener("click", reporting(async () => {
  await logOut();
  showLoggedOut("You are logged out. Run `reach dashboard` for a new link.");
}));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", navigate);
addEventListener("logged-out", (event) => showLoggedOut(event.detail));
addEventListener("hashchange", navigate);
navigate();
