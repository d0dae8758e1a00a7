import { events } from "../common/api.js";
import { explain, notify } from "../common/notice.js";
import { recall } from "../common/preferences.js";
import * as history from "./history.js";

/** @import { Chat, Message, Upload } from "./record.js" */
/** @typedef {{model: string} & Record<string, unknown>} Fields What the controls add to a request. */

/** How much of a reply a crash or a reload can lose. */
const SAVE_EVERY_MS = 2000;

/** An open chat, and the reply that is being written in it. It fires `change`, and `saved`. */
export class Session extends EventTarget {
  /** @type {AbortController | undefined} */
  #running;
  #saving = Promise.resolve();
  #unsaved = 0;
  /** The share of the prompt that has been read, once the server has said. @type {number | undefined} */
  progress;

  /** @param {Chat} chat @param {Map<string, string>} urls The data URLs of its attachments. */
  constructor(chat, urls = new Map()) {
    super();
    this.chat = chat;
    this.urls = urls;
  }

  get isReplying() {
    return Boolean(this.#running);
  }

  /** Whether it may hold something that storage does not. */
  get isAhead() {
    return this.isReplying || this.#unsaved > 0;
  }

  /** @param {string} content @param {Upload[]} uploads @param {Fields} fields */
  send(content, uploads, fields) {
    for (const { id, url } of uploads) this.urls.set(id, url);
    const files = uploads.map(({ url, ...file }) => file);
    this.chat.title ||= [...(content || files[0]?.name || "").replace(/\s+/g, " ")].slice(0, 80).join("");
    this.chat.messages.push({ role: "user", content, ...(files.length > 0 && { files }) });
    return this.#reply(fields);
  }

  /** @param {Fields} fields */
  regenerate(fields) {
    const { messages } = this.chat;
    return this.#reply(fields, messages.at(-1)?.role === "assistant" ? messages.pop() : undefined);
  }

  stop() {
    this.#running?.abort();
  }

  /** Stops, and waits until nothing more will be saved. */
  async close() {
    this.stop();
    while (this.isReplying) await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
    await this.#saving;
  }

  #save() {
    const changes = ++this.#unsaved;
    this.#saving = this.#saving
      .then(async () => {
        await history.save(this.chat, this.urls);
        if (this.#unsaved === changes) this.#unsaved = 0;
        this.dispatchEvent(new Event("saved"));
      })
      .catch((error) => notify(`This chat could not be saved in the browser: ${explain(error) || error.name}`));
  }

  /** @param {Message} message */
  #encode({ role, content, reasoning, files = [] }) {
    if (!files.length) return { role, content, reasoning_content: reasoning };
    const parts = files.map(({ id, name, type }) => {
      const url = this.urls.get(id);
      if (!url) return { type: "text", text: `[${name} is missing]` };
      if (type.startsWith("image/")) return { type: "image_url", image_url: { url } };
      return { type: "file", file: { filename: name, file_data: url } };
    });
    // With the text last, the next question about the same files resumes from the cache.
    return { role, content: content ? [...parts, { type: "text", text: content }] : parts };
  }

  /** @param {Fields} fields */
  #request(fields) {
    // A message that was refused, say for a corrupt file, would get every later one refused too.
    const turns = this.chat.messages.filter(({ role, content }, index, all) => {
      const next = all[index + 1];
      return role === "user" ? !next?.error || next.content : content;
    });
    const system = recall("system") ? [{ role: "system", content: recall("system") }] : [];
    const messages = [...system, ...turns.map((message) => this.#encode(message))];
    return JSON.stringify({ ...fields, messages, stream: true, return_progress: true });
  }

  /** @param {Fields} fields @param {Message} [replaced] Comes back if nothing takes its place. */
  async #reply(fields, replaced) {
    const { messages } = this.chat;
    const body = this.#request(fields);
    /** @type {Message} */
    const reply = { role: "assistant", content: "", model: fields.model };
    const { signal } = (this.#running = new AbortController());
    this.progress = undefined;
    messages.push(reply);
    if (!replaced) this.#save();
    this.dispatchEvent(new Event("change"));
    try {
      await this.#stream(reply, { method: "POST", body, signal });
    } catch (error) {
      Object.assign(reply, signal.aborted ? { finish: "stopped" } : { finish: "error", error: explain(error) });
    }
    if (replaced?.content && !reply.content && !reply.reasoning) {
      messages.splice(-1, 1, replaced);
      if (reply.error) notify(reply.error);
    }
    this.#running = undefined;
    this.#save();
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Message} reply @param {RequestInit} request */
  async #stream(reply, request) {
    let savedAt = performance.now();
    /** @type {number | undefined} */
    let thinkingSince;
    for await (const { data } of events("v1/chat/completions", request)) {
      if (data.error) throw new Error(data.error.message);
      const [now, { delta, finish_reason } = { delta: {} }] = [performance.now(), data.choices?.[0]];
      if (data.prompt_progress) this.progress = data.prompt_progress.processed / data.prompt_progress.total;
      if (delta?.reasoning_content) {
        reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
        reply.thinking_s = (now - (thinkingSince ??= now)) / 1000;
      }
      reply.content += delta?.content ?? "";
      if (finish_reason) reply.finish = finish_reason;
      if (data.mtplx_stats ?? data.mtplx_progress) reply.stats = data.mtplx_stats ?? data.mtplx_progress;
      if ((reply.content || reply.reasoning) && now - savedAt > SAVE_EVERY_MS) {
        savedAt = now;
        this.#save();
      }
      this.dispatchEvent(new Event("change"));
    }
    if (!reply.finish) throw new Error("The server ended the reply early.");
  }
}
