// The memory budget, and each loaded model's share of it.

import { forModel, get } from "../common/api.js";
import { h, part, refresh } from "../common/dom.js";
import { bytes, count, shortName } from "../common/format.js";
import { bar, row } from "./rows.js";

/** @param {import("./library.js").Model} model */
async function plan({ id, planned_bytes }) {
  // The model may have left since it was listed, and an external engine reports less.
  const { device, maximum_context_tokens: context, cache } = await get(forModel("status", id)).catch(() => ({}));
  const facts = [
    device?.toUpperCase(),
    context && `${count(context)} tokens of context`,
    cache?.pages_total && `${count(cache.pages_running)} running and ${count(cache.pages_cached)} cached of ${count(cache.pages_total)} KV pages`,
    cache?.snapshots && `${bytes(cache.snapshot_bytes)} of saved states`,
  ];
  return row(shortName(id), [h("small", {}, facts.filter(Boolean).join(" · "))], h("span", {}, bytes(planned_bytes)));
}

/** @param {import("./library.js").Library} library */
export async function show({ memory: { used_bytes, limit_bytes }, models }) {
  const plans = await Promise.all(models.filter(({ state }) => state === "loaded").map(plan));
  refresh(part("memory"), [
    h("p", { class: "speed" }, bytes(used_bytes), h("small", {}, ` planned of ${bytes(limit_bytes)}`)),
    bar("Planned memory", used_bytes, limit_bytes),
    h("ul", { class: "rows" }, ...plans),
  ]);
}
