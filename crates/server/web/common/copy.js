import { h } from "./dom.js";
import { icon, iconButton } from "./icons.js";
import { announce, notify } from "./notice.js";

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes from another machine over plain HTTP has no Clipboard API.
  const [field, focused] = [h("textarea", { class: "unseen" }, text), document.activeElement];
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  if (focused instanceof HTMLElement) focused.focus();
  if (!copied) throw new Error("The browser did not allow copying.");
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const confirm = () => {
    announce("Copied");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  };
  const button = iconButton("copy", label, () => copy(text()).then(confirm, notify));
  return button;
}
