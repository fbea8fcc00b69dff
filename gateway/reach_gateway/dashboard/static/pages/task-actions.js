// What an operator can do to a task or a dead letter. The control pool decides, and audits it.

import { actionButton } from "../dialogs.js";
import { h } from "../dom.js";
import { field, json } from "../widgets.js";

const about = (task) => h("p", `${task.capability_id ?? "A group of calls"}, called by ${task.caller}`);

const onTask = (task, label, method, done, warning, more = {}) =>
  actionButton({
    label, method, done,
    question: `${label}: task ${task.task_id}`,
    body: [about(task), h("p.muted", warning)],
    params: () => ({ task_id: task.task_id, ...more }),
  });

export function taskActions(task) {
  if (task.state !== "settled") {
    return onTask(task, "Cancel task", "task.cancel", "Cancellation sent.", "If it has started, it may still have its effect.");
  }
  if (task.status === "outcome_unknown") {
    const warning = "Check in the tool's own system first. The caller is told what you say here.";
    return [
      onTask(task, "It ran", "task.resolve", "Resolved.", warning, { ran: true }),
      onTask(task, "It did not run", "task.resolve", "Resolved.", warning, { ran: false }),
    ];
  }
  return task.dead_letter && onTask(task, "Replay", "task.replay", "Queued again.", "It runs again with the same parameters.");
}

/** What an approver decides on. The context reaches the tool too. */
export const request = (task) => [json(task.params), task.context && [h("p.muted.small", "Context"), json(task.context)]];

export function decisions(task) {
  const reason = field("Reason, which the caller sees", "reason", "", { maxlength: 500 });
  const decide = (label, decision, done, extra, kind) =>
    actionButton({
      label, done, kind,
      question: `${label} this call?`,
      body: [about(task), request(task), extra],
      method: "approval.decide",
      params: () => ({ task_id: task.task_id, decision, reason: extra?.querySelector("input").value }),
    });
  return [decide("Approve", "approve", "Approved.", null, "primary"), decide("Reject", "reject", "Rejected.", reason)];
}

export const replayLetter = (letter) =>
  actionButton({
    label: "Replay",
    question: "Send this message through its stage again?",
    body: h("p.muted", `It runs as ${letter.sender}. If it is still unreadable, it comes back here.`),
    method: "dead_letter.replay",
    params: () => ({ id: letter.id }),
    done: "Sent again.",
  });
