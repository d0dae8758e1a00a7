// The settings dialog: this browser's system prompt, and the server's live defaults.

import { forModel, get, post } from "../common/api.js";
import { byId, fill, h, part } from "../common/dom.js";
import { count } from "../common/format.js";
import { icon } from "../common/icons.js";
import { explain } from "../common/notice.js";
import { recall, remember } from "../common/preferences.js";
import { levelName } from "./models.js";

/**
 * @typedef {{supported?: boolean, disabled_reason?: string | null, modes?: string[], effort_levels?: string[]}} Policy
 * @typedef {object} Control
 * @property {string} key
 * @property {string} label
 * @property {string} [policy] The reply's key for the policy that can lock it.
 * @property {"modes" | "effort_levels"} [choices] The policy's key for its values, if it is not a number.
 * @property {number} [step]
 */

/** @type {Control[]} */
const CONTROLS = [
  { key: "temperature", label: "Temperature", step: 0.05 },
  { key: "top_p", label: "Top-p", step: 0.05 },
  { key: "top_k", label: "Top-k" },
  { key: "presence_penalty", label: "Presence penalty", step: 0.1 },
  { key: "frequency_penalty", label: "Frequency penalty", step: 0.1 },
  { key: "max_response_tokens", label: "Most tokens in a reply" },
  { key: "reasoning", label: "Thinking", policy: "reasoning_policy", choices: "modes" },
  { key: "reasoning_effort", label: "Thinking effort", policy: "reasoning_policy", choices: "effort_levels" },
  { key: "depth", label: "Draft depth", policy: "draft_control" },
];

const dialog = byId("settings", HTMLDialogElement);
const system = byId("system", HTMLTextAreaElement);
const status = part("settings-status");

let path = "";
/** Changes reach the server in the order in which they were made. */
let changes = Promise.resolve();

/** @param {any} reply */
function outcome({ adjusted = [], ignored = [] }) {
  const label = (key = "") => CONTROLS.find((control) => control.key === key)?.label ?? key;
  const notes = [
    ...adjusted.map((/** @type {any} */ it) => `${label(it.key)} cannot be ${it.requested}, so it is ${it.applied}.`),
    ...ignored.map((/** @type {any} */ it) => `${label(it.key)} was ignored: ${it.reason}`),
  ];
  return notes.join(" ") || "Saved.";
}

/** @param {string} key @param {HTMLInputElement | HTMLSelectElement} input */
function change(key, input) {
  const [typed, target] = [input.value, path];
  const value = typed === "" ? null : input instanceof HTMLSelectElement ? typed : Number(typed);
  status.textContent = "Saving…";
  changes = changes
    .then(async () => {
      const reply = await post(target, { [key]: value });
      if (input.value === typed) input.value = `${reply[key] ?? ""}`;
      status.textContent = outcome(reply);
    })
    .catch((error) => void (status.textContent = explain(error)));
}

/** @param {string} id @param {string} label @param {HTMLElement} input @param {string | false} reason */
function row(id, label, input, reason) {
  input.id = `setting-${id}`;
  input.toggleAttribute("disabled", Boolean(reason));
  if (reason) input.setAttribute("aria-describedby", `reason-${id}`);
  const why = reason && h("small", { id: `reason-${id}` }, icon("lock"), reason);
  return h("div", { class: "setting" }, h("label", { for: input.id }, label), input, why);
}

/** @param {Control} control @param {any} settings */
function editable({ key, label, policy: name = "", choices, step = 1 }, settings) {
  /** @type {Policy} */
  const policy = settings[name] ?? {};
  const levels = (choices && policy[choices]?.filter((level) => level !== "auto")) ?? [];
  const options = levels.map((value) => h("option", { value }, levelName(value)));
  const input = choices
    ? h("select", {}, h("option", { value: choices === "modes" ? "auto" : "" }, "Default"), ...options)
    : h("input", { type: "number", step, placeholder: settings.sampling_defaults?.[key] ?? "Default" });
  if (settings[key] != null) input.value = settings[key];
  input.addEventListener("change", () => change(key, input));
  return row(key, label, input, policy.supported === false && (policy.disabled_reason ?? "This model does not support it."));
}

/** What is fixed when a model loads, and what its engine cannot do. @param {any} settings */
function fixed({ context_window_policy: context, kv_quant_policy: cache, model_controls: controls }) {
  /** @type {{feature: string, reason: string}[]} */
  const lacking = controls?.unsupported ?? [];
  return [
    row("context", "Context", h("input", { value: count(context.default) }), context.disabled_reason),
    row("kv", "KV cache format", h("input", { value: "Fixed" }), cache.disabled_reason),
    ...lacking.map(({ feature, reason }, index) => row(`lack-${index}`, feature, h("input", { value: "Unavailable" }), reason)),
  ];
}

/** @param {string} model */
export async function open(model) {
  const target = (path = forModel("v1/mtplx/settings", model));
  system.value = recall("system");
  status.textContent = "";
  fill(part("defaults"));
  dialog.showModal();
  try {
    await changes;
    const settings = await get(target);
    if (target === path) fill(part("defaults"), ...CONTROLS.map((control) => editable(control, settings)), ...fixed(settings));
  } catch (error) {
    status.textContent = explain(error);
  }
}

system.addEventListener("input", () => remember("system", system.value.trim()));
part("close-settings").addEventListener("click", () => dialog.close());
