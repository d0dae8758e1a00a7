// Code blocks, coloured by what the common languages share.

import { copyButton } from "../common/copy.js";
import { h } from "../common/dom.js";

const KEYWORDS = `and as async await break case catch class const continue def default defer del do done elif else enum
  esac except export extends false False fi finally fn for from func function if impl import in interface is lambda let
  loop match mod mut new nil None not null or package pass private pub public raise return self static struct switch then
  this throw trait true True try type use var void while with yield`.split(/\s+/);

/** @param {RegExp} comment @param {RegExp} quoted */
function grammar(comment, quoted = /'(?:[^'\\\n]|\\.)*'|`[^`]*`/) {
  const string = `${/"""[^]*?"""|"(?:[^"\\\n]|\\.)*"/.source}|${quoted.source}`;
  const words = `(?<keyword>\\b(?:${KEYWORDS.join("|")})\\b)|(?<number>\\b\\d[\\w.]*)|(?<call>\\b\\w+(?=!?\\())`;
  return new RegExp(`(?<comment>${comment.source})|(?<string>${string})|${words}`, "g");
}

const SLASHES = /\/\/.*|\/\*[^]*?\*\//;
/** @type {[RegExp, RegExp][]} */
const GRAMMARS = [
  [/^(py|python|sh|bash|zsh|shell|rb|ruby|ya?ml|toml|r|dockerfile)$/i, grammar(/(?<!\S)#.*/)],
  [/^([jt]sx?|javascript|typescript|json|c|cpp|c\+\+|cs|csharp|go|java|kotlin|swift|php|zig)$/i, grammar(SLASHES)],
  // A lone quote is a lifetime.
  [/^(rs|rust)$/i, grammar(SLASHES, /'(?:[^'\\]|\\.)'/)],
];

/** @param {string} source @param {string} language */
function highlight(source, language) {
  const code = h("code");
  const pattern = GRAMMARS.find(([names]) => names.test(language))?.[1];
  let end = 0;
  for (const match of pattern ? source.matchAll(pattern) : []) {
    const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0];
    code.append(source.slice(end, match.index), h("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  code.append(source.slice(end));
  return code;
}

/** @param {string} source @param {string} language */
export function codeBlock(source, language) {
  const bar = h("div", { class: "bar" }, h("span", {}, language || "text"), copyButton("Copy code", () => source));
  return h("div", { class: "code" }, bar, h("pre", { tabindex: 0 }, highlight(source, language)));
}
