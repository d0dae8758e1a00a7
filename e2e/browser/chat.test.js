// The chat page on SmolLM2's trained weights.

import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { SMOL, answer, ask, button, call, finished, requestOf, send, serve, until, visit } from "./harness.js";

const url = await serve(["--model", SMOL, "--max-context", "2048"]);
const settings = `${url}/v1/mtplx/settings`;
beforeEach(() => call(settings, { temperature: 0, max_response_tokens: 32 }));

test("a reply has its figures, survives a reload and can be regenerated", async (t) => {
  const page = await visit(t, url);
  const reply = await ask(page, "What is the capital of France?");
  const text = await answer(reply).innerText();
  assert.match(text, /Paris/);
  assert.match(await reply.locator(".figures").textContent(), /[\d.]+ tok\/s.*s to first token\d+ cached/);

  const request = await requestOf(page, () => button(page, "Regenerate").click());
  assert.deepEqual(request.messages.map(({ role }) => role), ["user"]);
  await finished(reply);
  assert.match(await reply.locator(".figures").textContent(), /token[1-9]\d* cached/);
  await page.getByRole("link", { name: "What is the capital of France?" }).waitFor();
  await page.reload();
  assert.equal(await answer(page.locator(".reply")).innerText(), text);
});

test("a reply streams, and Stop keeps its text and cancels the request", async (t) => {
  await call(settings, { max_response_tokens: null });
  const page = await visit(t, url);
  const reply = await send(page, "Write a very long story about a dragon.");
  await until(async () => await answer(reply).textContent());
  const early = await answer(reply).textContent();
  await until(async () => (await answer(reply).textContent()).length > early.length);
  await button(page, "Stop").click();
  await reply.getByText("Stopped", { exact: true }).waitFor();
  assert.ok((await answer(reply).textContent()).startsWith(early));
  await until(async () => (await call(`${url}/status`)).requests.cancelled === 1);
});

test("a script tag in a reply stays text", async (t) => {
  const page = await visit(t, url);
  const dialogs = [];
  page.on("dialog", (dialog) => dialogs.push(dialog.message()) && dialog.dismiss());
  const reply = await ask(page, "Repeat this exactly: <script>alert(1)</script>");
  assert.match(await answer(reply).innerText(), /<script>\s*alert\(.*\);?\s*<\/script>/);
  assert.equal(await page.locator("body script").count(), 0);
  assert.deepEqual(dialogs, []);
});

test("settings reach the server, snap to their range and come back", async (t) => {
  const page = await visit(t, url);
  const set = async (label, value, outcome) => {
    await page.getByLabel(label).fill(value);
    await page.keyboard.press("Tab");
    await page.locator("#settings-status", { hasText: outcome }).waitFor();
  };
  await button(page, "Settings").click();
  await page.getByLabel("System prompt").fill("Be brief.");
  await set("Temperature", "9", "Temperature cannot be 9, so it is 2.");
  assert.equal(await page.getByLabel("Temperature").inputValue(), "2");
  await set("Temperature", "0", "Saved");
  await set("Most tokens in a reply", "3", "Saved");
  const live = await call(settings);
  assert.equal(live.max_response_tokens, 3);

  await page.reload();
  await button(page, "Settings").click();
  assert.equal(await page.getByLabel("Most tokens in a reply").inputValue(), "3");
  assert.ok(await page.getByLabel("Thinking effort").isDisabled());
  const reason = await page.locator("#reason-reasoning_effort").textContent();
  assert.equal(reason, live.reasoning_policy.disabled_reason);
  await page.keyboard.press("Escape");
  const request = await requestOf(page, () => ask(page, "Tell me about rivers."));
  assert.deepEqual(request.messages[0], { role: "system", content: "Be brief." });
  assert.match(await page.locator(".figures").textContent(), /Cut off at the token limit.*3 tokens/);
});

test("a model that neither thinks nor sees says so", async (t) => {
  const page = await visit(t, url);
  await page.locator("#thinking:disabled", { hasText: "Not in this model" }).waitFor();
  await button(page, "Attach images or PDFs").click({ force: true });
  await page.getByRole("alert").getByText("reads only text").waitFor();
});

test("a protected server asks for its key, again if it is wrong, and once for both pages", async (t) => {
  const locked = await serve(["--model", SMOL, "--max-context", "2048", "--api-key", "open-sesame"]);
  const page = await visit(t, locked);
  for (const [message, key] of [["needs its API key", "wrong"], ["did not accept", "open-sesame"]]) {
    await page.getByRole("dialog").getByText(message).waitFor();
    await page.getByLabel("Key", { exact: true }).fill(key);
    await page.keyboard.press("Enter");
  }
  const reply = await send(page, "What is the capital of France?");
  await until(async () => await answer(reply).textContent());
  await page.keyboard.press("Escape");
  await finished(reply);
  await page.getByRole("link", { name: "Dashboard" }).click();
  await page.getByRole("status").getByText("Live").waitFor();
});
