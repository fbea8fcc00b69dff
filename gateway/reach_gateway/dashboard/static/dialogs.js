// Details, confirmations and what came of an action.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { refreshAll } from "./live.js";
import { banner } from "./widgets.js";

const TOAST_MS = 6000;

export function toast(tone, message) {
  const note = banner(tone, message);
  document.querySelector("#toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** An event handler whose failure is shown. */
export const reporting = (work) => () => work().catch((error) => toast("bad", error.message));

export function openDialog(title, body, action) {
  const close = h("button", { onclick: () => dialog.close(), autofocus: "" }, "Close");
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    h("div.stack", h("h2", title), body, h("footer.row", close, action)));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const detailsButton = (title, load) =>
  h("button.quiet", { onclick: reporting(async () => openDialog(title, await load())) }, "Details");

/** A button that asks first. `params` is read when the operator confirms. */
export function actionButton({ label, question, body, method, params, done, kind = "" }) {
  function onclick() {
    const confirm = reporting(async () => {
      dialog.close();
      await ask(method, params()).finally(refreshAll);
      toast("good", done);
    });
    const dialog = openDialog(question, body, h("button.primary", { onclick: confirm }, label));
  }
  return h(`button.${kind}`, { onclick }, label);
}
