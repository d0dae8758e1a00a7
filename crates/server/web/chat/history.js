// Chats in IndexedDB. `chats` holds the records of record.js by id, and `files` each attachment's
// data URL by [chat id, attachment id], so that listing and saving chats never moves a large file.

import { newId } from "./record.js";

/** @import { Chat } from "./record.js" */

const channel = new BroadcastChannel("riffle.history");
/** @type {Promise<IDBDatabase> | undefined} */
let connection;

/** @template T @param {IDBRequest<T>} request @returns {Promise<T>} */
function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function connect() {
  // Naming no version opens whichever there is, even a later release's.
  const request = indexedDB.open("riffle");
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("files");
  };
  const database = await settled(request);
  database.onversionchange = database.onclose = () => {
    database.close();
    connection = undefined;
  };
  return database;
}

/**
 * Resolves once the work is committed, which is when a full disk shows.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(chats: IDBObjectStore, files: IDBObjectStore) => Promise<T>} work
 */
async function transact(mode, work) {
  const transaction = (await (connection ??= connect())).transaction(["chats", "files"], mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const [result] = await Promise.all([work(transaction.objectStore("chats"), transaction.objectStore("files")), committed]);
  if (mode === "readwrite") channel.postMessage(null);
  return result;
}

/** Arrays sort after every string. @param {string} id */
const filesOf = (id) => IDBKeyRange.bound([id], [id, []]);

/** @param {IDBObjectStore} files @param {string} id @returns {Promise<[string, string][]>} */
async function readFiles(files, id) {
  const [keys, urls] = await Promise.all([settled(files.getAllKeys(filesOf(id))), settled(files.getAll(filesOf(id)))]);
  return keys.map((key, index) => [/** @type {[string, string]} */ (key)[1], urls[index]]);
}

/** @param {() => unknown} listener Hears of other tabs' changes. */
export const onChange = (listener) => channel.addEventListener("message", listener);

/** Every record, readable or not. @returns {Promise<any[]>} */
export const list = () => transact("readonly", (chats) => settled(chats.getAll()));

/** The data URLs of a chat's attachments, by their ids. @param {string} id */
export const loadFiles = (id) => transact("readonly", async (_, files) => new Map(await readFiles(files, id)));

/** @param {string} id */
export function remove(id) {
  return transact("readwrite", async (chats, files) => {
    chats.delete(id);
    files.delete(filesOf(id));
  });
}

/**
 * If another tab has changed or deleted the chat since it was read, `chat` becomes a new one, so
 * that neither tab's messages are lost. Saves of one chat must not overlap.
 * @param {Chat} chat
 * @param {Map<string, string>} urls The data URLs of all its attachments.
 */
export async function save(chat, urls) {
  const saved = await transact("readwrite", async (chats, files) => {
    const stored = await settled(chats.get(chat.id));
    const isCurrent = (stored?.revision ?? 0) === chat.revision && (!stored || stored.version === chat.version);
    const id = isCurrent ? chat.id : newId();
    const title = isCurrent || !stored ? chat.title : `${chat.title} (copy)`;
    const fields = { id, title, revision: chat.revision + 1, updated: Date.now() };
    chats.put({ ...chat, ...fields });
    for (const [file, url] of urls) {
      if (!(await settled(files.count([id, file])))) files.put(url, [id, file]);
    }
    return fields;
  });
  Object.assign(chat, saved);
}
