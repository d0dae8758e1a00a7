import { h, svg } from "./dom.js";

/** Strokes on a 24 by 24 grid. */
const PATHS = {
  attach: "M12 5v14M5 12h14",
  chat: "M7 5h10a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3h-6l-4 3v-3a3 3 0 0 1-3-3V8a3 3 0 0 1 3-3z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9.5 6l6 6-6 6",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2zM15 5.5A2 2 0 0 0 13 4H6a2 2 0 0 0-2 2v7a2 2 0 0 0 1.5 2",
  dashboard: "M3 13h4l3-8 4 14 3-6h4",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  file: "M13 3H8a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h9a2 2 0 0 0 2-2V9zM13 3v6h6",
  key: "M11 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0h10v4M17 12v3",
  lock: "M7 11h10a1 1 0 0 1 1 1v7a1 1 0 0 1-1 1H7a1 1 0 0 1-1-1v-7a1 1 0 0 1 1-1zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  menu: "M4 8h16M4 16h11",
  regenerate: "M19.5 13.5a7.6 7.6 0 1 1-1.7-6.4L20 9.5M20 4.5v5h-5",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 8h8M18 8h2M4 16h2M12 16h8M12 8a3 3 0 1 0 6 0 3 3 0 0 0-6 0M6 16a3 3 0 1 0 6 0 3 3 0 0 0-6 0",
  stop: "M8 8h8v8H8z",
  think: "M9.5 21h5M9.5 17.5c0-3.5-3.5-4-3.5-8.5a6 6 0 0 1 12 0c0 4.5-3.5 5-3.5 8.5z",
  trash: "M4.5 7h15M9.5 7V4h5v3M6.5 7l1 13h9l1-13",
  write: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM13.5 20H20",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}

/** @param {Icon} name @param {string} label @param {(event: Event) => unknown} onclick */
export function iconButton(name, label, onclick) {
  return h("button", { type: "button", class: "tool", "aria-label": label, title: label, onclick }, icon(name));
}

/** Gives the page's `data-icon` elements their icons. */
export function drawIcons() {
  for (const element of document.querySelectorAll("[data-icon]")) {
    element.prepend(icon(/** @type {Icon} */ (element.getAttribute("data-icon"))));
  }
}
