import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { recall, remember } from "./preferences.js";

/** @type {Promise<boolean> | undefined} */
let asking;
let declined = false;

/** @param {string} message */
async function prompt(message) {
  // Anything but printable ASCII cannot be sent in a header.
  const field = h("input", { type: "password", autocomplete: "off", pattern: "[ -~]*", value: recall("key") });
  const hint = h("p", { class: "hint" }, "It is kept in this browser. Save an empty key to forget it.");
  const saved = await ask("API key", "Save", h("p", {}, message), h("label", { class: "field" }, "Key", field), hint);
  if (saved) remember("key", field.value.trim());
  return saved;
}

/** Resolves to whether there is a new key to try. Refused requests share one dialog. */
export async function replaceKey() {
  if (declined) return false;
  const message = recall("key") ? "The server did not accept that key." : "This server needs its API key.";
  asking ??= prompt(message).finally(() => (asking = undefined));
  declined = !(await asking);
  return !declined;
}

/** The user's own wish to enter a key. @param {() => unknown} onChange */
export async function editKey(onChange) {
  if (!(await prompt("The key that the server was given with --api-key, if any."))) return;
  declined = false;
  onChange();
}
