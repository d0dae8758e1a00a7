// The pieces of the dashboard's lists.

import { h } from "../common/dom.js";

/** @import { Child } from "../common/dom.js" */

/** @param {string} name @param {Child[]} details @param {Child[]} trailing */
export function row(name, details, ...trailing) {
  return h("li", {}, h("div", {}, h("b", {}, name), ...details), ...trailing);
}

/** @param {string} text */
export const empty = (text) => h("li", { class: "hint" }, text);

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${state}` }, state);

/** @param {string} label @param {number} value @param {number} max */
export const bar = (label, value, max) => h("progress", { "aria-label": label, value, max: max || 1 });

/** @param {string} text @param {string} subject @param {() => unknown} onclick @param {boolean} isLocked */
export function action(text, subject, onclick, isLocked = false) {
  // Not `disabled`, which would drop the keyboard's focus while the action runs.
  const state = { "aria-label": `${text} ${subject}`, "aria-disabled": `${isLocked}`, "data-key": subject };
  return h("button", { type: "button", class: "button", ...state, onclick: () => isLocked || onclick() }, text);
}
