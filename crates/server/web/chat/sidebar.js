// The list of chats, which is a drawer on a narrow screen.

import { byId, h, part, refresh } from "../common/dom.js";
import { iconButton } from "../common/icons.js";
import { notify } from "../common/notice.js";
import * as history from "./history.js";
import { VERSION, isReadable } from "./record.js";

const search = byId("search", HTMLInputElement);
const isNarrow = matchMedia("(max-width: 800px)");

/** @type {{records: any[], openId: string, remove: (id: string, title: string) => unknown}} */
let state = { records: [], openId: "", remove() {} };

/** @param {boolean} isOpen */
function setOpen(isOpen) {
  const hadFocus = part("sidebar").contains(document.activeElement);
  part("menu").setAttribute("aria-expanded", `${isOpen}`);
  part("sidebar").inert = !isOpen;
  part("main").inert = isOpen && isNarrow.matches;
  if (part("main").inert) part("new").focus();
  else if (hadFocus && !isOpen) part("menu").focus();
}

function closeDrawer() {
  if (isNarrow.matches) setOpen(false);
}

/** @param {string} id */
async function download(id) {
  const chat = state.records.find((record) => record.id === id);
  const files = Object.fromEntries(await history.loadFiles(id));
  const href = URL.createObjectURL(new Blob([JSON.stringify({ chat, files }, null, 2)], { type: "application/json" }));
  h("a", { href, download: `riffle-chat-${id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {any} record */
function group(record) {
  if (!isReadable(record)) return "Cannot be opened";
  const days = (new Date().setHours(24, 0, 0, 0) - record.updated) / 86_400_000;
  return days <= 1 ? "Today" : days <= 2 ? "Yesterday" : days <= 7 ? "Past week" : "Earlier";
}

/** @param {any} record */
function entry(record) {
  const { id, version } = record;
  const title = typeof record.title === "string" && record.title ? record.title : "Untitled";
  const label = isReadable(record)
    ? h("a", { href: `#${id}`, title, "data-key": id, "aria-current": id === state.openId && "page" }, title)
    : h("span", {}, title, h("small", {}, version > VERSION ? "Saved by a newer riffle" : "Damaged, and kept as it is"));
  const save = iconButton("download", `Download ${title}`, () => download(id).catch(notify));
  const remove = iconButton("trash", `Delete ${title}`, () => state.remove(id, title));
  return h("div", { class: "entry", "data-id": `${id}` }, label, save, remove);
}

function draw() {
  const wanted = search.value.trim().toLowerCase();
  /** @param {any} record */
  const texts = (record) => [`${record.title}`, ...(isReadable(record) ? record.messages.map(({ content }) => content) : [])];
  /** @param {any} record */
  const age = (record) => (isReadable(record) ? -record.updated : 0);
  const found = state.records.filter((record) => !wanted || texts(record).some((text) => text.toLowerCase().includes(wanted)));
  const rows = found.sort((a, b) => age(a) - age(b)).flatMap((record, index) => {
    const isFirst = index === 0 || group(found[index - 1]) !== group(record);
    return isFirst ? [h("h2", {}, group(record)), entry(record)] : [entry(record)];
  });
  const none = h("p", { class: "hint" }, wanted ? "No chat matches." : "Your chats are kept in this browser.");
  refresh(part("chats"), rows.length ? rows : [none]);
}

/** @param {typeof state} next */
export function show(next) {
  state = next;
  draw();
}

search.addEventListener("input", draw);
part("menu").addEventListener("click", () => setOpen(part("sidebar").inert));
part("scrim").addEventListener("click", closeDrawer);
part("sidebar").addEventListener("keydown", (event) => event.key === "Escape" && closeDrawer());
part("sidebar").addEventListener("click", ({ target }) => target instanceof Element && target.closest("a") && closeDrawer());
isNarrow.addEventListener("change", () => setOpen(!isNarrow.matches));
setOpen(!isNarrow.matches);
