// Requests to the server. Paths are relative, so that the pages work under a proxy's prefix.

import { replaceKey } from "./key.js";
import { recall } from "./preferences.js";

/** @param {string} path @param {RequestInit} options */
async function send(path, options) {
  for (;;) {
    const key = recall("key");
    const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch((error) => {
      throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      if (key !== recall("key") || (await replaceKey())) continue;
      throw new Error("This server needs its API key. Enter it under API key.");
    }
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
  }
}

/** @param {string} path @returns {Promise<any>} */
export const get = async (path) => (await send(path, {})).json();

/** @param {string} path @param {object} body @returns {Promise<any>} */
export const post = async (path, body = {}) => (await send(path, { method: "POST", body: JSON.stringify(body) })).json();

/** @param {string} path @param {string} model */
export const forModel = (path, model) => (model ? `${path}?model=${encodeURIComponent(model)}` : path);

/**
 * Server-sent events with JSON data. `EventSource` can send neither a key nor a body.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* events(path, options = {}) {
  const reader = (await send(path, options)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let [pending, name] = ["", ""];
  while (reader) {
    const { done, value } = await reader.read().catch((error) => {
      throw options.signal?.aborted ? error : new Error("The connection to the server was lost.");
    });
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    for (const line of lines.map((line) => line.trimEnd())) {
      if (!line) name = "";
      else if (line.startsWith("event:")) name = line.slice("event:".length).trim();
      else if (line === "data: [DONE]") return;
      else if (line.startsWith("data:")) yield { name, data: JSON.parse(line.slice("data:".length)) };
    }
  }
}
