// Tells the user what happened, on the screen or through a screen reader.

import { h, part } from "./dom.js";
import { iconButton } from "./icons.js";

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : `${error}`);

/** Stays until it is dismissed or replaced. @param {unknown} problem */
export function notify(problem) {
  const dismiss = iconButton("close", "Dismiss", () => notice.remove());
  const notice = h("div", { class: "notice" }, h("span", {}, explain(problem)), dismiss);
  part("notices").replaceChildren(notice);
}

/** @param {string} text */
export function announce(text) {
  part("announcer").textContent = text;
}
