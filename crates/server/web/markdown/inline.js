// Markdown within a block: code, links and emphasis. HTML is ordinary text here.

import { h } from "../common/dom.js";

const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>[^]*?[^`])\k<ticks>(?!`)/,
    /!?\[(?<label>(?:[^[\]]|\[[^[\]]*\])*)\]\((?<target>(?:[^\s()]|\([^\s()]*\))*)(?: +"[^"\n]*")?\)/,
    /<(?<bracketed>(?:https?|mailto):[^\s<>]+)>/,
    /\b(?<bare>https?:\/\/(?:[^\s<>()`"]|\([^\s<>()]*\))*(?:[^\s<>()`"'.,;:!?*_~\]]|\([^\s<>()]*\)))/,
    /(?<run>\*+|_+|~~)/,
    // Models write <br> in table cells, where Markdown has no other line break.
    /(?<newline>\n|<br ?\/?>)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const SCHEMES = ["http:", "https:", "mailto:"];
const WORD = /[\p{L}\p{N}]/u;
/** Bounds the depth of the tree, whatever a model writes. */
const MAX_OPEN = 16;

/** @param {string} target @param {Node | string} label */
function link(target, label) {
  try {
    const { protocol, href } = new URL(target);
    if (SCHEMES.includes(protocol)) return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
  } catch {
    // A relative link would lead into this server, so it stays text too.
  }
  return label;
}

/**
 * Closes the emphasis that `run` ends, and opens what is left of it.
 * @param {DocumentFragment} output
 * @param {Text[]} open The runs in `output` that wait for their end.
 * @param {{run: string, before: string, after: string}} place
 */
function emphasize(output, open, { run, before, after }) {
  const mark = run[0];
  // Keeps snake_case and 2*3*4 as they are.
  const inside = mark === "_" ? WORD : /\d/;
  const isPlain = inside.test(before) && inside.test(after);
  while (run && !isPlain && /\S/.test(before)) {
    const index = open.findLastIndex((opener) => opener.data[0] === mark);
    const opener = open[index];
    if (!opener) break;
    const width = Math.min(2, run.length, opener.length);
    const element = h(mark === "~" ? "del" : width === 2 ? "strong" : "em");
    while (opener.nextSibling) element.append(opener.nextSibling);
    output.append(element);
    opener.data = opener.data.slice(width);
    open.length = opener.length ? index + 1 : index;
    run = run.slice(width);
  }
  const rest = output.appendChild(new Text(run));
  if (run && run.length <= 3 && !isPlain && /\S/.test(after) && open.length < MAX_OPEN) open.push(rest);
}

/** @param {string} text @param {boolean} inLink */
export function inline(text, inLink = false) {
  const output = new DocumentFragment();
  /** @type {Text[]} */
  const open = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    output.append(text.slice(end, match.index));
    end = match.index + match[0].length;
    const { escaped, code, label, target, bracketed, bare, run, newline } = match.groups ?? {};
    const address = bracketed ?? bare;
    if (code) output.append(h("code", {}, code.replace(/^ (.+) $/, "$1")));
    else if (run) emphasize(output, open, { run, before: text[match.index - 1] ?? "", after: text[end] ?? "" });
    else if (newline) output.append(h("br"));
    else if (escaped || inLink) output.append(escaped ?? match[0]);
    else if (address) output.append(link(address, address));
    // An image becomes a link, since loading it would tell its host what the model chose to.
    else output.append(link(target ?? "", label ? inline(label, true) : (target ?? "")));
  }
  output.append(text.slice(end));
  output.normalize();
  return output;
}
