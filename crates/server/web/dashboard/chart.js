import { h, refresh, svg } from "../common/dom.js";
import { count, rate } from "../common/format.js";

const SPAN_MS = 120_000;
const [WIDTH, HEIGHT] = [600, 150];

/** A round number, with a round half, that is at least `value`. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** Idle moments are left out, or every minimum would be 0. @param {number[]} values */
export function summarize(values) {
  const busy = values.filter((value) => value > 0).sort((a, b) => a - b);
  const mean = busy.length ? busy.reduce((sum, value) => sum + value) / busy.length : undefined;
  return { min: busy[0], mean, p95: busy[Math.ceil(0.95 * busy.length) - 1] };
}

/** A speed over the last two minutes. */
export class Chart {
  /** @type {{at: number, value: number}[]} */
  #samples = [];

  /** @param {HTMLElement} element @param {string} title */
  constructor(element, title) {
    this.element = element;
    this.title = title;
    this.add(0);
  }

  /** @param {number} value */
  add(value) {
    const now = performance.now();
    this.#samples = [...this.#samples.filter(({ at }) => now - at <= SPAN_MS), { at: now, value }];
    const values = this.#samples.map((sample) => sample.value);
    const figures = Object.entries(summarize(values)).map(([name, figure]) =>
      h("div", {}, h("dt", {}, name), h("dd", {}, rate(figure))),
    );
    const current = h("p", { class: "speed" }, value ? rate(value) : "Idle", value > 0 && h("small", {}, " tok/s"));
    refresh(this.element, [
      h("h2", {}, this.title),
      h("div", { class: "summary" }, current, h("dl", {}, ...figures)),
      this.#plot(now, ceiling(Math.max(...values))),
      h("div", { class: "times", "aria-hidden": "true" }, ...["2 min ago", "1 min", "now"].map((text) => h("span", {}, text))),
    ]);
  }

  /** @param {number} now @param {number} top */
  #plot(now, top) {
    const x = (at = now) => (WIDTH * (1 - (now - at) / SPAN_MS)).toFixed(1);
    const line = this.#samples.map(({ at, value }) => `${x(at)},${(HEIGHT * (1 - value / top)).toFixed(1)}`).join(" ");
    const drawing = svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
      svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
      svg("polygon", { points: `${x(this.#samples[0]?.at)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}` }),
      svg("polyline", { points: line }),
    );
    const scale = h("div", { class: "scale" }, ...[top, top / 2, 0].map((tick) => h("span", {}, count(tick))));
    return h("div", { class: "plot", "aria-hidden": "true" }, scale, drawing);
  }
}
