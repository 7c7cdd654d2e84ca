// Line plots over time, as SVG. Every label goes into the page as text, never as markup.

const COLOURS = ["#2b7bd1", "#e8842c", "#2fa361", "#d1342b", "#8e5fd0", "#17a5b5", "#d263ad", "#9a8a22"];
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [440, 190, 48, 8, 8, 22];

export function figure(number) {
  if (number == null) return "–";
  const size = Math.abs(number);
  if (size >= 1e12 || (size > 0 && size < 1e-5)) return number.toExponential(2);
  return number.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

export function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function shape(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

/** A few round numbers that cover the values and zero. */
function roundLevels(values) {
  const low = Math.min(0, ...values);
  const high = Math.max(0, ...values) || (low ? 0 : 1);
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 5);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

function clock(time, seconds) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (seconds < 1200) parts.second = "2-digit";
  if (seconds > 43200) parts.weekday = "short";
  return new Date(1000 * time).toLocaleString("en", parts);
}

function legendOf(lines) {
  const entries = lines.map(({ label, colour }) => {
    const dot = element("i");
    dot.style.background = colour;
    return Object.assign(element("li", dot, label), { title: label });
  });
  return Object.assign(element("ul", ...entries), { className: "legend" });
}

/** Draws the first few series. Each has a `label`, and `values` with a number or null for each of the `times`. */
export function plot(place, times, series) {
  // The order of the labels chooses the colours, so that they stay as the series' ranks change.
  const lines = series
    .filter(({ values }) => values.some((value) => value != null))
    .slice(0, COLOURS.length)
    .sort((a, b) => a.label.localeCompare(b.label, "en", { numeric: true }))
    .map((line, n) => ({ ...line, colour: COLOURS[n] }));
  if (!lines.length) {
    place.replaceChildren(Object.assign(element("p", "None in this time."), { className: "empty" }));
    return;
  }
  const levels = roundLevels(lines.flatMap(({ values }) => values.filter((value) => value != null)));
  const seconds = times.at(-1) - times[0];
  const x = (time) => LEFT + (WIDTH - LEFT - RIGHT) * (seconds ? (time - times[0]) / seconds : 0.5);
  const y = (value) => TOP + ((HEIGHT - TOP - BOTTOM) * (levels.at(-1) - value)) / (levels.at(-1) - levels[0]);

  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  for (const level of levels) {
    svg.append(shape("line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }));
    svg.append(shape("text", { x: LEFT - 6, y: y(level) + 4, "text-anchor": "end" }, figure(level)));
  }
  for (const [part, anchor] of seconds ? [[0, "start"], [0.5, "middle"], [1, "end"]] : [[0, "middle"]]) {
    const time = times[0] + part * seconds;
    svg.append(shape("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, clock(time, seconds)));
  }
  for (const { label, values, colour } of lines) {
    const has = (n) => values[n] != null;
    const moves = values.map((value, n) => (has(n) ? `${has(n - 1) ? "L" : "M"}${x(times[n])} ${y(value)}` : ""));
    svg.append(shape("path", { d: moves.join(""), stroke: colour }, shape("title", {}, label)));
    values.forEach((value, n) => {
      const isAlone = has(n) && !has(n - 1) && !has(n + 1);
      if (isAlone) svg.append(shape("circle", { cx: x(times[n]), cy: y(value), r: 2.5, fill: colour }));
    });
  }
  place.replaceChildren(svg, legendOf(lines));
}
