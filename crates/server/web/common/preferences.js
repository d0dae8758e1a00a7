// Small choices that belong to this browser. With storage blocked, they last as long as the page.

/** @typedef {"key" | "model" | "thinking" | "system"} Name */

/** @type {Map<Name, string>} */
const unstored = new Map();

/** @param {Name} name */
export function recall(name) {
  try {
    return unstored.get(name) ?? localStorage.getItem(`riffle.${name}`) ?? "";
  } catch {
    return "";
  }
}

/** @param {Name} name @param {string} value */
export function remember(name, value) {
  try {
    if (value) localStorage.setItem(`riffle.${name}`, value);
    else localStorage.removeItem(`riffle.${name}`);
    unstored.delete(name);
  } catch {
    unstored.set(name, value);
  }
}
