import { ask } from "../api.js";
import { detailsButton } from "../dialogs.js";
import { h } from "../dom.js";
import { moment, number, words } from "../format.js";
import { live } from "../live.js";
import { link } from "../route.js";
import { badge, capabilityLink, card, choice, field, filters, heading, json, meter, pager, statusBadge, table, tabs, time, traceLink } from "../widgets.js";
import { STATUSES } from "./statuses.js";
import { decisions, replayLetter, request, taskActions } from "./task-actions.js";

const PAGE = 50;
const VIEWS = { "": "Tasks", approvals: "Approvals", dead: "Dead letters" };
const STATES = { "": "Any", queued: "Queued", running: "Running", awaiting_approval: "Awaiting approval", gathering: "Gathering", settled: "Settled" };

function standing(task) {
  if (task.state === "settled") return statusBadge(task);
  const { fraction, message } = task.progress ?? {};
  return h("div.row", badge(task.state === "running" ? "accent" : "plain", words(task.state)),
    fraction != null && meter("accent", fraction), message && h("span.muted.small.clip", message));
}

const details = ({ task_id }) => detailsButton(`Task ${task_id}`, async () => json(await ask("task.get", { task_id })));
const nextPage = (rows, after) => pager(after, rows.length === PAGE && rows.at(-1).task_id);

const taskTable = (rows, after, empty) => [
  table([
    ["Created", (task) => time(task.created_at)],
    ["Capability", (task) => (task.capability_id ? capabilityLink(task.capability_id) : "group"), "clip"],
    ["Caller", (task) => task.caller],
    ["State", standing],
    ["Attempts", (task) => task.attempts, "number"],
    ["Trace", (task) => traceLink(task.trace_id)],
    ["", (task) => h("div.row", taskActions(task), details(task)), "number"],
  ], rows, empty),
  nextPage(rows, after),
];

const allTasks = ({ capability, caller, state, status, after }) => [
  filters("Filter",
    field("Capability", "capability", capability, { placeholder: "ops/*" }), field("Caller", "caller", caller),
    choice("State", "state", state, STATES), choice("Status", "status", status, STATUSES)),
  live(() => ask("task.list", { capability, caller, state, status, after, limit: PAGE }),
    (rows) => card(null, null, taskTable(rows, after, "No task matches."))),
];

const approvals = ({ after }) =>
  live(() => ask("approval.list", { after, limit: PAGE }), (rows) =>
    card("Waiting for approval", "with the parameters exactly as they would run", table([
      ["Asked", (task) => [time(task.created_at), h("div.muted.small.nowrap", `expires ${moment(task.deadline)}`)]],
      ["Capability", (task) => capabilityLink(task.capability_id), "clip"],
      ["Caller", (task) => [task.caller, task.user && h("div.muted.small", `for ${task.user}`)]],
      ["Parameters", request],
      ["", (task) => h("div.row", decisions(task)), "number"],
    ], rows, "Nothing waits for approval."), nextPage(rows, after)));

const letterBody = ({ id }) => detailsButton("Dead letter", async () => h("pre", (await ask("dead_letter.get", { id })).body));

const deadLetters = ({ after }) => [
  live(() => ask("task.list", { dead_letter: true, after, limit: PAGE }),
    (rows) => card("Tasks", "that used up their attempts", taskTable(rows, after, "No task has been given up on."))),
  live(() => ask("dead_letter.list"), (rows) =>
    card("Messages", "that could not be read, or that killed their workers", table([
      ["Arrived", (letter) => time(letter.at)],
      ["Stage", (letter) => letter.stage],
      ["Sender", (letter) => letter.sender],
      ["Reason", (letter) => letter.reason, "prose"],
      ["Bytes", (letter) => number(letter.size), "number"],
      ["", (letter) => h("div.row", replayLetter(letter), letterBody(letter)), "number"],
    ], rows, "No unreadable message."))),
];

export default function tasks(params) {
  const { view = "" } = params;
  return [
    heading("Tasks", "Recorded calls. Whatever you do here is audited.", tabs(VIEWS, view, (each) => link("tasks", { view: each }))),
    (view === "approvals" ? approvals : view === "dead" ? deadLetters : allTasks)(params),
  ];
}
