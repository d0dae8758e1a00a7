// The Markdown renderer, in the page and under its policy.

import assert from "node:assert/strict";
import { test } from "node:test";
import { TINY, button, serve, visit } from "./harness.js";

const url = await serve(["--model", TINY]);

const link = (href, text) => `<a href="${href}" title="${href}" target="_blank" rel="noopener noreferrer">${text}</a>`;
const CASES = [
  ["## A *b* **c *d*** ~~e~~ `*f*`", "<h2>A <em>b</em> <strong>c <em>d</em></strong> <del>e</del> <code>*f*</code></h2>"],
  ["snake_case_name, 2*3*4, a * b, \\*c\\*, **open", "<p>snake_case_name, 2*3*4, a * b, *c*, **open</p>"],
  ["> a\nb\n\n---", "<blockquote><p>a</p></blockquote><p>b</p><hr>"],
  ["3. a\n  - b\n\n4. c\n\nd", '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol><p>d</p>'],
  [
    "a | b\n-|-:\n1 | x\\|y",
    '<div class="scroller" tabindex="0"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead>' +
      '<tbody><tr><td>1</td><td class="right">x|y</td></tr></tbody></table></div>',
  ],
  ["[a](https://a.test/b_(c)) https://a.test/d.", `<p>${link("https://a.test/b_(c)", "a")} ${link("https://a.test/d", "https://a.test/d")}.</p>`],
  ["[a](javascript:alert(1)) [b](data:text/html,x) [c](/admin)", "<p>a b c</p>"],
  ["![a](https://a.test/b.png)", `<p>${link("https://a.test/b.png", "a")}</p>`],
  ["<script>alert(1)</script><img src=x onerror=alert(1)>", "<p>&lt;script&gt;alert(1)&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;</p>"],
];

/** Shows `text` in pieces of `step` characters, and returns the markup. */
function render(page, text, step = text.length) {
  return page.evaluate(async ([text, step]) => {
    const view = new (await import("./assets/markdown/view.js")).Markdown();
    for (let end = step; end < text.length + step; end += step) view.show(text.slice(0, end));
    document.querySelector("#welcome").replaceChildren(view.element);
    return view.element.innerHTML;
  }, [text, step]);
}

test("Markdown becomes the same nodes whole and streamed, and never HTML", async (t) => {
  const page = await visit(t, url);
  for (const [text, html] of CASES) assert.equal(await render(page, text), html);
  const all = CASES.map(([text]) => text).join("\n\n");
  assert.equal(await render(page, all, 1), await render(page, all));
});

test("a model that repeats a mark for ever still gets shown", async (t) => {
  const page = await visit(t, url);
  for (const mark of [">", "- ", "*a ", "[", "`"]) assert.match(await render(page, `${mark.repeat(5000)}.end`), /end|<code>/);
});

test("a code block is copied exactly", async (t) => {
  const page = await visit(t, url);
  await render(page, "1. Run:\n   ```python\n   if a < b:\n       print('*')\n   ```");
  await button(page, "Copy code").click();
  await page.locator("#announcer", { hasText: "Copied" }).waitFor({ state: "attached" });
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "if a < b:\n    print('*')");
});
