// The box that a message is written in, and its attachments.

import { byId, fill, h, part } from "../common/dom.js";
import { iconButton } from "../common/icons.js";
import { notify } from "../common/notice.js";
import { TYPES, preview, read } from "./attachments.js";

/** @import { Upload } from "./record.js" */

const form = byId("composer", HTMLFormElement);
const field = byId("message", HTMLTextAreaElement);
const picker = byId("picker", HTMLInputElement);
const send = byId("send", HTMLButtonElement);
const [attach, stop] = [part("attach"), part("stop")];
// On a touch screen Enter is the only way to a new line, and the focus brings up a keyboard.
const isTouch = matchMedia("(pointer: coarse)");

/** @type {Upload[]} */
let uploads = [];
/** Why files cannot be attached, if they cannot. */
let refusal = "";
let reading = 0;

function resize() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
  send.disabled = reading > 0 || !(field.value.trim() || uploads.length);
}

/** @param {Upload[]} files */
function setUploads(files) {
  uploads = files;
  const chips = files.map((file) => {
    const remove = () => {
      setUploads(uploads.filter((other) => other !== file));
      focus();
    };
    return h("li", {}, preview(file, file.url), iconButton("close", `Remove ${file.name}`, remove));
  });
  fill(part("uploads"), ...chips);
  resize();
}

/** @param {File[]} files */
async function add(files) {
  if (refusal) return notify(refusal);
  reading++;
  resize();
  for (const file of files) await read(file).then((upload) => setUploads([...uploads, upload]), notify);
  reading--;
  resize();
}

export function focus() {
  if (!isTouch.matches) field.focus();
}

/** @param {string} reason Empty to allow files. */
export function lockFiles(reason) {
  refusal = reason;
  attach.setAttribute("aria-disabled", `${Boolean(reason)}`);
  attach.title = reason || "Attach images or PDFs";
}

/** @param {boolean} isReplying */
export function setReplying(isReplying) {
  if (document.activeElement === (isReplying ? send : stop)) focus();
  send.hidden = isReplying;
  stop.hidden = !isReplying;
}

function listenForFiles() {
  picker.accept = TYPES.join();
  attach.addEventListener("click", () => (refusal ? notify(refusal) : picker.click()));
  picker.addEventListener("change", () => {
    add([...(picker.files ?? [])]);
    picker.value = "";
  });
  field.addEventListener("paste", (event) => {
    // Office programs copy text together with a picture of it.
    if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/rtf")) return;
    event.preventDefault();
    add([...event.clipboardData.files]);
  });
  for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      form.classList.toggle("dropping", name === "dragover");
      if (name === "drop") add([...event.dataTransfer.files]);
    });
  }
}

/** @param {{send: (text: string, uploads: Upload[]) => unknown, stop: () => unknown}} actions */
export function start(actions) {
  listenForFiles();
  field.addEventListener("input", resize);
  field.addEventListener("keydown", (event) => {
    if (event.key === "Escape") actions.stop();
    // Safari reports the Enter that ends a composition only by this key code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || isTouch.matches) return;
    event.preventDefault();
    form.requestSubmit();
  });
  stop.addEventListener("click", actions.stop);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (send.disabled || send.hidden) return;
    if (uploads.length && refusal) return notify(refusal);
    actions.send(field.value.trim(), uploads);
    field.value = "";
    setUploads([]);
  });
  resize();
}
