import { h } from "./dom.js";

/**
 * Shows a modal question, and resolves to whether the user chose `action`.
 * @param {string} title
 * @param {string} action
 * @param {import("./dom.js").Child[]} content
 * @returns {Promise<boolean>}
 */
export function ask(title, action, ...content) {
  const dialog = h("dialog", { class: "asking", "aria-label": title });
  const cancel = h("button", { type: "button", class: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("footer", {}, cancel, h("button", { class: "button primary", value: "yes" }, action));
  dialog.append(h("form", { method: "dialog" }, h("h2", {}, title), ...content, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
