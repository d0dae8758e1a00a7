import { copyButton } from "../common/copy.js";
import { h, refresh } from "../common/dom.js";
import { count, percent, rate, seconds, shortName } from "../common/format.js";
import { icon, iconButton } from "../common/icons.js";
import { Markdown } from "../markdown/view.js";

/** @import { Message } from "./record.js" */

/** @type {Record<string, string>} */
const ENDINGS = { stopped: "Stopped", length: "Cut off at the token limit", unfinished: "Unfinished" };

/** @param {Message} message @param {boolean} isLive */
function figures({ stats = {}, finish = "unfinished", model }, isLive) {
  const { decode_tok_s, ttft_s, completion_tokens, cached_tokens, drafted_tokens, accepted_drafts } = stats ?? {};
  return [
    !isLive && ENDINGS[finish],
    decode_tok_s && `${rate(decode_tok_s)} tok/s`,
    completion_tokens && `${count(completion_tokens)} tokens`,
    ttft_s != null && `${seconds(ttft_s)} to first token`,
    cached_tokens != null && `${count(cached_tokens)} cached`,
    drafted_tokens && `${percent(accepted_drafts, drafted_tokens)} of drafts accepted`,
    !isLive && model && shortName(model),
  ].flatMap((text) => (text ? [h("li", {}, text)] : []));
}

/** One reply: its thinking, its text and its figures. */
export class Reply {
  #thoughts = new Markdown();
  #answer = new Markdown();
  #summary = h("span");
  #thinking = h("details", { class: "thinking" }, h("summary", {}, this.#summary, icon("chevron")), this.#thoughts.element);
  #waiting = h("p", { class: "waiting pulse" });
  #error = h("p", { class: "problem" });
  #figures = h("ul", { class: "figures", "aria-label": "Figures" });
  #wasThinking = false;

  /** @param {Message} message @param {() => unknown} onRegenerate */
  constructor(message, onRegenerate) {
    this.message = message;
    this.copy = copyButton("Copy reply", () => message.content);
    this.regenerate = iconButton("regenerate", "Regenerate", onRegenerate);
    const footer = h("footer", {}, this.copy, this.regenerate, this.#figures);
    const parts = [this.#waiting, this.#thinking, this.#answer.element, this.#error, footer];
    this.element = h("article", { class: "reply", "aria-label": "Reply" }, ...parts);
  }

  /** @param {{isLive: boolean, isLast: boolean, waiting: string}} state */
  update({ isLive, isLast, waiting }) {
    const { content, reasoning, thinking_s, error } = this.message;
    const isThinking = isLive && Boolean(reasoning) && !content;
    this.element.setAttribute("aria-busy", `${isLive}`);
    this.#waiting.hidden = !isLive || Boolean(content || reasoning);
    this.#waiting.textContent = waiting;

    // Only at these two moments, so that the user's own choice holds in between.
    if (isThinking !== this.#wasThinking) this.#thinking.open = this.#wasThinking = isThinking;
    this.#thinking.hidden = !reasoning?.trim();
    this.#summary.classList.toggle("pulse", isThinking);
    this.#summary.textContent = isThinking ? "Thinking…" : `Thought for ${(thinking_s ?? 0) < 1 ? "a moment" : seconds(thinking_s)}`;
    this.#thoughts.show(reasoning ?? "");
    this.#answer.show(content);

    this.#error.hidden = !error;
    this.#error.textContent = error ?? "";
    this.copy.hidden = isLive || !content;
    this.regenerate.hidden = isLive || !isLast;
    refresh(this.#figures, figures(this.message, isLive));
  }
}
