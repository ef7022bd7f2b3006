// A line chart of the last two minutes.

import { h, svg } from "./dom.js";

export const WINDOW_MS = 120_000;

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [300, 130, 46, 8, 18];

/** Samples further apart than this are not joined. */
const GAP_MS = 5000;

/** @param {number} value The next of 1, 2, 4, 10 and so on, whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4].find((step) => step * power >= value) ?? 10);
}

/**
 * @template {{ at: number }} S
 * @param {string} title
 * @param {S[]} samples
 * @param {Record<string, (sample: S) => number | undefined>} series
 * @param {(value: number) => string} format
 * @param {number} least The lowest top of the axis.
 */
export function chart(title, samples, series, format, least) {
  const [lines, last] = [Object.entries(series), samples.at(-1)];
  const values = lines.flatMap(([, read]) => samples.map((sample) => read(sample) ?? 0));
  const top = ceiling(Math.max(least, ...values));
  const x = (/** @type {number} */ at) =>
    WIDTH - 2 - (((last?.at ?? 0) - at) / WINDOW_MS) * (WIDTH - 2 - LEFT);
  const y = (/** @type {number} */ value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);

  const axes = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 5, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const paths = lines.map(([, read], index) => {
    let [d, previous] = ["", -Infinity];
    for (const sample of samples) {
      const value = read(sample);
      if (value === undefined) continue;
      const point = `${x(sample.at).toFixed(1)},${y(value).toFixed(1)}`;
      d += sample.at - previous > GAP_MS ? `M${point}h0` : `L${point}`;
      previous = sample.at;
    }
    return svg("path", { d, class: `series-${index}` });
  });
  const legend = lines.map(([name, read], index) => {
    const value = last && read(last);
    const text = `${index ? "╍" : "━"} ${name} ${value === undefined ? "–" : format(value)}`;
    return h("span", { class: `series-${index}` }, text);
  });
  const picture = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    ...axes,
    svg("text", { x: LEFT, y: HEIGHT - 3 }, "2 min ago"),
    svg("text", { x: WIDTH, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
    ...paths,
  );
  const caption = h("figcaption", {}, h("h2", {}, title), h("div", { class: "row" }, ...legend));
  return h("figure", { class: "card" }, caption, picture);
}
