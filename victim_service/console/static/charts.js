import { html, number, svg } from "./dom.js";

const LEFT = 52, TOP = 8, BOTTOM = 22, RIGHT = 4;

function chart({ caption, width, height = 190, x: [x0, x1], y: [y0, y1], digits = 0 }, draw) {
  const x = (value) => LEFT + ((value - x0) / (x1 - x0 || 1)) * (width - LEFT - RIGHT);
  const y = (value) => height - BOTTOM - ((value - y0) / (y1 - y0 || 1)) * (height - BOTTOM - TOP);
  const label = (text, atX, atY, anchor) => svg("text", { x: atX, y: atY, "text-anchor": anchor }, text);
  const rules = [y0, y1].flatMap((value) => [
    svg("line", { class: "axis", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    label(number(value, digits), LEFT - 6, y(value) + 4, "end"),
  ]);
  const ends = [label(number(x0), LEFT, height - 5, "start"), label(number(x1), width - RIGHT, height - 5, "end")];
  const image = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption }, ...rules, ...ends, ...draw(x, y));
  return html("figure", {}, image, html("figcaption", {}, caption));
}

const line = (points, x, y) =>
  svg("polyline", { class: "series", points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });

export function rateChart(points, seconds, width) {
  const peak = Math.max(1, ...points.map(([, rate]) => rate));
  const caption = "Queries a second, by seconds before now";
  return chart({ caption, width, height: 110, x: [-seconds, 0], y: [0, peak] }, (x, y) => [line(points, x, y)]);
}

export function traceChart({ trace, threshold, queries, measure }, width) {
  const values = [threshold, ...trace.map(([, value]) => value)];
  const caption = `${measure} by query; the alarm is below ${number(threshold, 3)}`;
  return chart({ caption, width, x: [0, queries], y: [Math.min(...values) - 0.01, Math.max(...values)], digits: 2 }, (x, y) => [
    svg("line", { class: "threshold", x1: x(0), x2: x(queries), y1: y(threshold), y2: y(threshold) }),
    line(trace, x, y),
  ]);
}

export function histogramChart({ histogram_edges: edges, histogram_counts: counts }, width) {
  const caption = "Distance to the nearest earlier query; honest traffic makes a bell curve";
  return chart({ caption, width, x: [edges[0], edges.at(-1)], y: [0, Math.max(...counts)] }, (x, y) =>
    counts.map((count, bin) =>
      svg("rect", { class: "bar", x: x(edges[bin]), y: y(count), width: (x(edges[bin + 1]) - x(edges[bin])) * 0.9, height: y(0) - y(count) })));
}
