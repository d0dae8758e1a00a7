// What the server is doing, from the snapshots of its metrics stream.

import { h, part, refresh } from "../common/dom.js";
import { count, percent, rate, seconds, shortName } from "../common/format.js";
import { Chart } from "./chart.js";
import { badge, bar, empty, row } from "./rows.js";

/**
 * @typedef {object} Snapshot
 * @property {number | null} decode_tok_s
 * @property {number | null} prefill_tok_s
 * @property {number} running
 * @property {number} queued
 * @property {Open[]} requests
 * @property {Record<string, number>} totals
 * @property {Finished[]} recent
 *
 * @typedef {{model: string, phase: "queued" | "prefill" | "decode", prompt_tokens: number, cached_tokens: number,
 *   processed_tokens: number, completion_tokens: number, decode_tok_s: number | null}} Open
 * @typedef {import("../chat/record.js").Stats & {model: string, prefill_tok_s: number | null}} Finished
 */

/** @type {[string, (reply: Finished) => string][]} */
const COLUMNS = [
  ["Model", (reply) => shortName(reply.model)],
  ["Tokens", (reply) => count(reply.completion_tokens)],
  ["Decode tok/s", (reply) => rate(reply.decode_tok_s)],
  ["Prefill tok/s", (reply) => rate(reply.prefill_tok_s)],
  ["First token", (reply) => seconds(reply.ttft_s)],
  ["Cached", (reply) => count(reply.cached_tokens)],
  ["Accepted", (reply) => percent(reply.accepted_drafts, reply.drafted_tokens)],
];
const RECENT_ROWS = 10;

const decode = new Chart(part("decode"), "Decode");
const prefill = new Chart(part("prefill"), "Prefill");

/** @param {Snapshot} snapshot */
function tiles({ running, queued, totals }) {
  const { requests, cache_hits, prompt_tokens, cached_tokens, completion_tokens, drafted_tokens, accepted_drafts } = totals;
  return [
    ["Running", count(running), `${count(queued)} queued`],
    ["Requests", count(requests), `${count(completion_tokens)} tokens written`],
    ["Cache hits", count(cache_hits), `${percent(cached_tokens, prompt_tokens || 1)} of prompt tokens`],
    ["Draft acceptance", percent(accepted_drafts, drafted_tokens), `${count(accepted_drafts)} of ${count(drafted_tokens)} tokens`],
  ].map(([name, value, note]) => h("div", {}, h("dt", {}, name), h("dd", {}, value), h("dd", { class: "hint" }, note)));
}

/** @param {Open} request */
function open({ model, phase, prompt_tokens, cached_tokens, processed_tokens, completion_tokens, decode_tok_s }) {
  const read = Math.max(processed_tokens, cached_tokens);
  const text = {
    queued: `${count(prompt_tokens)} prompt tokens`,
    prefill: `${count(read)} of ${count(prompt_tokens)} prompt tokens, ${count(cached_tokens)} cached`,
    decode: `${count(completion_tokens)} tokens at ${rate(decode_tok_s)} tok/s`,
  }[phase];
  return row(shortName(model), [h("small", {}, text), phase === "prefill" && bar("Prefill", read, prompt_tokens)], badge(phase));
}

/** @param {Finished[]} replies */
function table(replies) {
  if (!replies.length) return h("p", { class: "hint" }, "No reply has finished yet.");
  const rows = replies.map((reply) => h("tr", {}, ...COLUMNS.map(([, cell]) => h("td", {}, cell(reply)))));
  const head = h("tr", {}, ...COLUMNS.map(([name]) => h("th", { scope: "col" }, name)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, ...rows));
}

/** @param {Snapshot} snapshot */
export function show(snapshot) {
  decode.add(snapshot.decode_tok_s ?? 0);
  prefill.add(snapshot.prefill_tok_s ?? 0);
  refresh(part("totals"), tiles(snapshot));
  refresh(part("requests"), snapshot.requests.length ? snapshot.requests.map(open) : [empty("Nothing is running or queued.")]);
  refresh(part("recent"), [table(snapshot.recent.slice(-RECENT_ROWS).reverse())]);
}
