// The dashboard. It keeps trying, so it outlives a restart of the server.

import { events } from "../common/api.js";
import { part } from "../common/dom.js";
import { drawIcons } from "../common/icons.js";
import { editKey } from "../common/key.js";
import { explain } from "../common/notice.js";
import * as activity from "./activity.js";
import * as library from "./library.js";

const PAUSE_MS = 1000;

/** The latest failure of each task that is failing. @type {Map<unknown, string>} */
const failures = new Map();

function report() {
  const [failure] = failures.values();
  const [connection, text] = [part("connection"), failure ?? "Live"];
  connection.className = failure ? "problem" : "live";
  if (connection.textContent !== text) connection.textContent = text;
}

async function listen() {
  // A browser has six connections to a server, so a hidden tab gives its own back.
  const leaving = new AbortController();
  try {
    for await (const { name, data } of events("v1/mtplx/metrics/stream", { signal: leaving.signal })) {
      if (document.hidden) return;
      if (name !== "snapshot") continue;
      activity.show(data);
      failures.delete(listen);
      report();
    }
  } finally {
    leaving.abort();
  }
}

/** @param {() => Promise<void>} task */
async function repeat(task) {
  for (;;) {
    try {
      if (!document.hidden) await task();
      failures.delete(task);
    } catch (error) {
      failures.set(task, explain(error));
      report();
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

drawIcons();
part("key").addEventListener("click", () => editKey(() => location.reload()));
repeat(listen);
repeat(library.update);
