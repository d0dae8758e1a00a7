import { h } from "../common/dom.js";
import { bytes } from "../common/format.js";
import { icon } from "../common/icons.js";
import { newId } from "./record.js";

/** @import { Attachment, Upload } from "./record.js" */

export const TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif", "application/pdf"];

/** @param {File} file @returns {Promise<Upload>} */
export async function read(file) {
  const { name, type, size } = file;
  if (!TYPES.includes(type)) throw new Error(`${name} is not a PNG, JPEG, WebP, GIF or PDF file.`);
  // The server's limits.
  const limit = (type === "application/pdf" ? 64 : 32) * 2 ** 20;
  if (size > limit) throw new Error(`${name} is larger than ${bytes(limit)}.`);
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    reader.onload = resolve;
    reader.onerror = () => reject(new Error(`${name} could not be read.`));
    reader.readAsDataURL(file);
  });
  return { id: newId(), name, type, size, url: `${reader.result}` };
}

/** @param {Attachment} file @param {string | undefined} url */
export function preview({ name, size }, url) {
  if (url?.startsWith("data:image/")) return h("img", { class: "picture", src: url, alt: name, title: name });
  const detail = h("small", {}, url ? bytes(size) : "Missing");
  return h("div", { class: "document" }, icon("file"), h("div", {}, h("span", { title: name }, name), detail));
}
