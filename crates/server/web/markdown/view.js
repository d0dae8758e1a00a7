import { h } from "../common/dom.js";
import { blocks } from "./blocks.js";

/** Markdown that may grow. Finished blocks keep their nodes, and so their selection and scrolling. */
export class Markdown {
  element = h("div", { class: "markdown" });
  #text = "";
  /** @type {string[]} */
  #sources = [];

  /** @param {string} text */
  show(text) {
    if (text === this.#text) return;
    const [parsed, { children }] = [blocks(text), this.element];
    let same = 0;
    while (same < parsed.length && parsed[same]?.source === this.#sources[same]) same++;
    while (children.length > same) this.element.lastElementChild?.remove();
    for (const block of parsed.slice(same)) this.element.append(block.render());
    [this.#text, this.#sources] = [text, parsed.map((block) => block.source)];
  }
}
