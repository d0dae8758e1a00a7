// The stored form of a chat. Every release must open every earlier version whole: add optional
// fields freely, and for any other change raise VERSION and convert older records when they are read.

export const VERSION = 1;

/**
 * @typedef {object} Chat
 * @property {number} version
 * @property {string} id
 * @property {number} revision Counts the saves, to notice those of another tab.
 * @property {string} title
 * @property {number} updated Milliseconds since 1970.
 * @property {Message[]} messages
 *
 * @typedef {object} Message
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {Attachment[]} [files]
 * @property {string} [reasoning]
 * @property {number} [thinking_s]
 * @property {string} [model]
 * @property {string} [finish] The API's `finish_reason`, `stopped` or `error`. An unfinished reply has none.
 * @property {string} [error]
 * @property {Stats} [stats]
 *
 * @typedef {{id: string, name: string, type: string, size: number}} Attachment
 * @typedef {Attachment & {url: string}} Upload An attachment with its bytes, as a data URL.
 * @typedef {{[K in "decode_tok_s" | "ttft_s" | "completion_tokens" | "cached_tokens" | "drafted_tokens" | "accepted_drafts"]?: number | null}} Stats
 */

/** `crypto.randomUUID` is missing from pages served over plain HTTP. */
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((word) => word.toString(36)).join("");

/** @returns {Chat} */
export const newChat = () => ({ version: VERSION, id: newId(), revision: 0, title: "", updated: Date.now(), messages: [] });

/** @param {any} value @param {string} type @param {string[]} keys */
const has = (value, type, ...keys) => keys.every((key) => typeof value?.[key] === type);

/** @param {any} value @param {string} type @param {string[]} keys */
const mayHave = (value, type, ...keys) => keys.every((key) => value?.[key] == null || has(value, type, key));

/** @param {any} message */
function isMessage(message) {
  const files = message?.files ?? [];
  return (
    ["user", "assistant"].includes(message?.role) &&
    has(message, "string", "content") &&
    mayHave(message, "string", "reasoning", "model", "finish", "error") &&
    mayHave(message, "number", "thinking_s") &&
    mayHave(message.stats, "number", "decode_tok_s", "ttft_s") &&
    Array.isArray(files) &&
    files.every((file) => has(file, "string", "id", "name", "type"))
  );
}

/**
 * Whether this release understands a stored record. Fields that it does not know stay in the object,
 * and so are saved with it.
 * @param {any} record
 * @returns {record is Chat}
 */
export function isReadable(record) {
  return (
    record?.version === VERSION &&
    has(record, "string", "id", "title") &&
    has(record, "number", "revision", "updated") &&
    Array.isArray(record.messages) &&
    record.messages.every(isMessage)
  );
}
