// Splits Markdown into blocks. Any prefix of a document is a document, so a stream can be shown as it comes.

import { h } from "../common/dom.js";
import { codeBlock } from "./code.js";
import { inline } from "./inline.js";

/**
 * A reader takes the block that starts at line `at`, if it is of its kind.
 * @typedef {{end: number, render: () => HTMLElement}} Block
 * @typedef {(lines: string[], at: number, depth: number) => Block | undefined} Reader
 */

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const TASK = /^\[([ xX])\] /;
/** Deeper quotes and lists stay text. */
const MAX_DEPTH = 12;

const indentOf = (line = "") => line.search(/[^ ]|$/);
const isBlank = (line = "") => !line.trim();
const dedent = (line = "", width = 0) => line.slice(Math.min(width, indentOf(line)));
const opensBlock = (line = "") => [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line));

/** The first line from `at` that fails `test`. @param {string[]} lines @param {number} at @param {(line: string, at: number) => unknown} test */
function skip(lines, at, test) {
  while (at < lines.length && test(lines[at] ?? "", at)) at++;
  return at;
}

/** @type {Reader} */
function fence(lines, at) {
  const [, indent = "", marks, language = ""] = FENCE.exec(lines[at] ?? "") ?? [];
  if (!marks) return;
  const closing = new RegExp(`^ {0,${indent.length + 3}}${marks}+\\s*$`);
  const end = skip(lines, at + 1, (line) => !closing.test(line));
  const source = () => lines.slice(at + 1, end).map((line) => dedent(line, indent.length));
  return { end: end + 1, render: () => codeBlock(source().join("\n"), language) };
}

/** @type {Reader} */
function heading(lines, at) {
  const [, marks, text = ""] = HEADING.exec(lines[at] ?? "") ?? [];
  if (!marks) return;
  const tag = /** @type {"h1"} */ (`h${marks.length}`);
  return { end: at + 1, render: () => h(tag, {}, inline(text.replace(/ #+$/, ""))) };
}

/** @type {Reader} */
function rule(lines, at) {
  return RULE.test(lines[at] ?? "") ? { end: at + 1, render: () => h("hr") } : undefined;
}

/** @type {Reader} */
function quote(lines, at, depth) {
  const end = skip(lines, at, (line) => QUOTE.test(line));
  if (end === at || depth >= MAX_DEPTH) return;
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return { end, render: () => h("blockquote", {}, nested(inner, depth)) };
}

/** @param {string[]} lines @param {number} depth */
function listItem([first = "", ...rest], depth) {
  const state = TASK.exec(first)?.[1];
  const box = state && h("input", { type: "checkbox", disabled: true, checked: state !== " ", "aria-label": "Done" });
  return h("li", { class: box && "task" }, box, nested([first.replace(TASK, ""), ...rest], depth));
}

/** @type {Reader} */
function list(lines, at, depth) {
  const [opening, indent = "", start] = ITEM.exec(lines[at] ?? "") ?? [];
  if (!opening || depth >= MAX_DEPTH) return;
  /** @type {string[][]} */
  const items = [];
  let end = at;
  for (;;) {
    const [marker, , number] = ITEM.exec(lines[end] ?? "") ?? [];
    if (!marker || !number !== !start || RULE.test(lines[end] ?? "")) break;
    // Models indent an item's content by two spaces, whatever the width of its marker.
    const belongs = (line = "", index = 0) =>
      isBlank(line) || indentOf(line) >= indent.length + 2 || !(opensBlock(line) || isBlank(lines[index - 1]));
    const next = skip(lines, end + 1, belongs);
    const rest = lines.slice(end + 1, next);
    const width = Math.min(marker.length, indentOf(rest.find((line) => !isBlank(line) && indentOf(line))));
    items.push([(lines[end] ?? "").slice(marker.length), ...rest.map((line) => dedent(line, width))]);
    end = next;
  }
  return { end, render: () => h(start ? "ol" : "ul", { start }, ...items.map((item) => listItem(item, depth))) };
}

function cells(line = "") {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** @type {Reader} */
function table(lines, at) {
  if (!lines[at]?.includes("|") || !lines[at + 1]?.includes("|")) return;
  const rules = cells(lines[at + 1]);
  if (!rules.every((cell) => /^:?-+:?$/.test(cell))) return;
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  const alignment = (cell = "") => cell.endsWith(":") && (cell.startsWith(":") ? "center" : "right");
  /** @param {"th" | "td"} tag @param {string | undefined} line */
  const row = (tag, line) =>
    h("tr", {}, ...cells(line).map((cell, index) => h(tag, { class: alignment(rules[index]) }, inline(cell))));
  const body = () => h("tbody", {}, ...lines.slice(at + 2, end).map((line) => row("td", line)));
  const whole = () => h("table", {}, h("thead", {}, row("th", lines[at])), body());
  return { end, render: () => h("div", { class: "scroller", tabindex: 0 }, whole()) };
}

/** @param {string[]} lines @param {number} at @returns {Block} */
function paragraph(lines, at) {
  const end = skip(lines, at + 1, (line, index) => !isBlank(line) && !opensBlock(line) && !table(lines, index, 0));
  return { end, render: () => h("p", {}, inline(lines.slice(at, end).join("\n").trim())) };
}

/** @param {string[]} lines @param {number} depth */
function* read(lines, depth) {
  for (let at = skip(lines, 0, isBlank); at < lines.length; ) {
    /** @type {Block | undefined} */
    let block;
    for (const reader of [fence, heading, rule, quote, list, table]) block ??= reader(lines, at, depth);
    const { end, render } = block ?? paragraph(lines, at);
    yield { source: lines.slice(at, end).join("\n").trimEnd(), render };
    at = skip(lines, end, isBlank);
  }
}

/** @param {string[]} lines @param {number} depth */
function nested(lines, depth) {
  const fragment = new DocumentFragment();
  for (const block of read(lines, depth + 1)) fragment.append(block.render());
  return fragment;
}

/** @param {string} text */
export const blocks = (text) => [...read(text.split(/\r?\n/), 0)];
