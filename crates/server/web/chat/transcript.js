// The messages of the open chat. It follows a reply for as long as the user stays at the end.

import { h, part } from "../common/dom.js";
import { percent } from "../common/format.js";
import { preview } from "./attachments.js";
import { Reply } from "./reply.js";

/** @import { Message } from "./record.js" */
/** @import { Session } from "./session.js" */

const [scroller, transcript, latest] = [part("scroller"), part("transcript"), part("latest")];

/** @type {(Reply | {message: Message, element: HTMLElement})[]} */
const views = [];
let isFollowing = true;
let lastTop = 0;

/** @param {Message} message @param {Map<string, string>} urls */
function question({ content, files = [] }, urls) {
  const previews = (files ?? []).map((file) => preview(file, urls.get(file.id)));
  const attached = previews.length > 0 && h("div", { class: "files" }, ...previews);
  return h("article", { class: "question", "aria-label": "You" }, attached, content && h("p", {}, content));
}

export function follow() {
  isFollowing = latest.hidden = true;
  scroller.scrollTop = scroller.scrollHeight;
}

/** @param {Session} session @param {{regenerate: () => unknown, isLoaded: boolean}} options */
export function show(session, { regenerate, isLoaded }) {
  const { messages } = session.chat;
  let same = 0;
  while (same < views.length && views[same]?.message === messages[same]) same++;
  for (const view of views.splice(same)) view.element.remove();
  for (const message of messages.slice(same)) {
    const view = message.role === "user" ? { message, element: question(message, session.urls) } : new Reply(message, regenerate);
    views.push(view);
    transcript.append(view.element);
  }

  const idle = isLoaded ? "Waiting for the model…" : "Loading the model…";
  const waiting = session.progress === undefined ? idle : `Reading the prompt… ${percent(session.progress, 1)}`;
  // Of the views that were kept, only the last can have changed.
  for (const view of views.slice(Math.max(0, same - 1))) {
    const isLast = view === views.at(-1);
    if (view instanceof Reply) view.update({ isLast, isLive: isLast && session.isReplying, waiting });
  }
  document.body.classList.toggle("empty", !messages.length);
}

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < 8) isFollowing = true;
  else if (scrollTop < lastTop) isFollowing = false;
  lastTop = scrollTop;
  latest.hidden = isFollowing;
});
latest.addEventListener("click", follow);
new ResizeObserver(() => isFollowing && follow()).observe(transcript);
