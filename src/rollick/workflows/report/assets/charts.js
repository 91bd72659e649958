"use strict";
// Elements, numbers and charts. Text reaches the page only as text nodes, so no name is ever read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") for (const [key, text] of Object.entries(value)) node.style.setProperty(key, text);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const refill = (node, ...children) => (node.replaceChildren(), fill(node, {}, children));

const colour = (index) => `var(--c${index % 8})`;
const swatch = (tint) => html("span", { class: "swatch", style: { "--colour": tint } });
const sum = (values) => values.reduce((total, value) => total + value, 0);
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const countOf = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
// Near 1, digits are counted from the distance to it, since a discount of 0.99997 is far from one of 1.
const leadingNines = (value) => {
  const distance = Math.abs(1 - value);
  return distance > 1e-6 && distance < 0.01 ? Math.floor(-Math.log10(distance)) : 0;
};

function percent(share) {
  const decimals = share > 0 && share < 0.1 ? 1 : Math.max(leadingNines(share) - 1, 0);
  return `${+(100 * share).toFixed(decimals)}%`;
}

function number(value, moreDigits = 0) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e12)) return (+value.toPrecision(3 + moreDigits)).toExponential();
  const digits = size >= 1000 ? { maximumFractionDigits: moreDigits } : { maximumSignificantDigits: 4 + leadingNines(value) + moreDigits };
  return (value + 0).toLocaleString("en-US", digits);
}

// With as many digits as it takes to tell the ends apart.
function intervalText([low, high]) {
  let moreDigits = 0;
  while (moreDigits < 12 && low !== high && number(low, moreDigits) === number(high, moreDigits)) moreDigits++;
  return `${number(low, moreDigits)} to ${number(high, moreDigits)}`;
}

function tickText(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e12)) return (+value.toPrecision(6)).toExponential();
  const [unit, suffix] = size >= 1e9 ? [1e9, "G"] : size >= 1e6 ? [1e6, "M"] : size >= 1e3 ? [1e3, "k"] : [1, ""];
  return +(value / unit).toPrecision(6) + suffix;
}

function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  const [unit, name] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${+(seconds / unit).toPrecision(3)} ${name}`;
}

function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Float32Array(bytes.buffer);
}

function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays)
    for (const value of values ?? [])
      if (Number.isFinite(value)) {
        if (value < low) low = value;
        if (value > high) high = value;
      }
  return [low, high];
}

function widened([low, high], share) {
  const margin = high - low > 1e-6 * Math.abs(high) ? (high - low) * share : Math.abs(high) / 10 || 1;
  return [low - margin, high + margin];
}

function ticks([low, high], count, whole) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8), whole ? 1 : 0);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function select(label, options, chosen, change) {
  const items = options.map((text, index) => html("option", { selected: index === chosen ? "" : null }, text));
  const onchange = (event) => change(event.target.selectedIndex);
  return html("label", {}, label, html("select", { "aria-label": label, onchange }, items));
}

function card(id, title, controls, ...children) {
  const heading = html("div", { class: "heading" }, html("h2", {}, title), html("div", { class: "controls" }, controls));
  return html("section", { id }, heading, ...children);
}

// A chart is drawn when it has a width, and again when that changes. Small ones take turns, after the large ones.
const painters = new WeakMap();
const paint = (host) => host.clientWidth && painters.get(host)(host.clientWidth);
const resized = new ResizeObserver((entries) => {
  for (const { target } of entries) target.isConnected ? paint(target) : resized.unobserve(target);
});
const waiting = [];
function admitNext() {
  const host = waiting.shift();
  if (host.isConnected) resized.observe(host);
  if (waiting.length) setTimeout(admitNext);
}
addEventListener("beforeprint", () => document.querySelectorAll(".chart").forEach(paint));

// `make` gives the series: each has x, y and tint, and may have label, low and high, count and total, and a kind.
function chart(title, make, options = {}) {
  const height = options.height ?? 150;
  const host = html("div", { class: "chart", style: { height: `${height}px` } });
  painters.set(host, (width) => draw(host, make(), { ...options, title, width, height }));
  if (options.height) resized.observe(host);
  else if (waiting.push(host) === 1) setTimeout(admitNext, 50);
  return html("figure", {}, html("h3", {}, title), host);
}

function draw(host, series, options) {
  const { width, height, log, logX, barWidth = 0, xLabel, yText = tickText } = options;
  const scaled = (value) => (log ? Math.log10(value) : value);
  const heights = series.flatMap((one) => [one.y, one.low, one.high]).map((values) => values?.map(scaled));
  const along = (value) => (logX ? Math.log10(value) : value);
  const [xLow, xHigh] = extent(series.map((one) => one.x)).map(along);
  const yRange = extent(heights);
  if (xLow > xHigh || yRange[0] > yRange[1]) return void refill(host, html("p", {}, "Nothing to show."));
  const xs = barWidth ? [xLow - 0.7 * barWidth, xHigh + 0.7 * barWidth]
    : options.fitX ? widened([xLow, xHigh], 0.06) : widened([Math.min(xLow, 0), xHigh], 0.01);
  const ys = barWidth ? [0, yRange[1] * 1.05] : widened(yRange, 0.05);
  const decades = log && ys[1] - ys[0] > 2;
  const yTicks = log && !decades
    ? ticks(ys.map((value) => 10 ** value), height / 55).filter((value) => value > 0)
    : ticks(ys, height / 55, decades || options.wholeY).map((value) => (log ? 10 ** value : value));
  const left = 12 + 6.5 * Math.max(3, ...yTicks.map((value) => yText(value).length));
  const [right, top, bottom] = [width - 12, 6, height - (xLabel ? 36 : 20)];
  const px = (value) => left + ((along(value) - xs[0]) / (xs[1] - xs[0])) * (right - left);
  const py = (value) => bottom - ((scaled(value) - ys[0]) / (ys[1] - ys[0])) * (bottom - top);
  const layer = (shapes) => series.toReversed().map((one) => svg("g", { style: { "--colour": one.tint } }, shapes(one)));

  const picture = svg("svg", { width, height, role: "img", "aria-label": options.title },
    yTicks.map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: py(value), y2: py(value) }),
      svg("text", { x: left - 7, y: py(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ticks(xs, (right - left) / 70, options.wholeX || logX).map((value) => (logX ? 10 ** value : value)).map((value) =>
      svg("text", { x: px(value), y: bottom + 15, "text-anchor": "middle" }, tickText(value))),
    xLabel && svg("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, xLabel),
    layer((one) => [band(one, px, py)]),
    layer((one) => (barWidth ? bars(one, barWidth, px, py) : marks(one, px, py))),
  );
  picture.style.setProperty("--band-opacity", Math.min(0.16, 0.5 / series.filter((one) => one.low).length));
  refill(host, picture);
  followPointer(host, picture, series.filter((one) => one.kind !== "faint"), { px, top, bottom, ...options });
}

function bars({ x, y }, barWidth, px, py) {
  const width = Math.min(Math.max((px(barWidth) - px(0)) * 0.85, 1), 48);
  return Array.from(x, (value, index) =>
    svg("rect", { class: "mark", x: px(value) - width / 2, y: py(y[index]), width, height: py(0) - py(y[index]), rx: 1 }));
}

// The indices at which `holds` is true, in unbroken stretches.
function stretches(length, holds) {
  const found = [[]];
  for (let index = 0; index < length; index++) holds(index) ? found.at(-1).push(index) : found.push([]);
  return found.filter((stretch) => stretch.length);
}

function band({ x, low, high, kind }, px, py) {
  if (!low || kind === "whiskers") return null;
  const point = (values) => (index) => `${px(x[index]).toFixed(1)},${py(values[index]).toFixed(1)}`;
  const outline = (part) => `M${[...part.map(point(high)), ...part.toReversed().map(point(low))].join("L")}Z`;
  const d = stretches(x.length, (index) => Number.isFinite(py(low[index]) + py(high[index]))).map(outline).join("");
  return d ? svg("path", { class: "band", d }) : null;
}

function marks({ x, y, low, high, count, total, radius, kind = "" }, px, py) {
  const point = (values) => (index) => `${px(x[index]).toFixed(1)},${py(values[index]).toFixed(1)}`;
  const known = (values, index) => Number.isFinite(px(x[index]) + py(values[index]));
  const line = (holds, style) => {
    const parts = stretches(x.length, (index) => known(y, index) && holds(index));
    return svg("path", { class: `line ${style}`, d: parts.map((part) => `M${part.map(point(y)).join("L")}`).join("") });
  };
  const dots = (radius) =>
    Array.from(x, (value, index) => known(y, index) && svg("circle", { class: "mark", cx: px(value), cy: py(y[index]), r: radius }));
  if (kind === "dots") return dots(radius ?? (x.length > 40 ? 1.6 : 3));
  if (kind === "whiskers") {
    const d = Array.from(x, (_, index) => `M${point(low)(index)}L${point(high)(index)}`).join("");
    return [line(() => true, "faint"), svg("path", { class: "line thin", d }), ...dots(3.5)];
  }
  const lacks = (index) => count?.[index] < total;
  return [
    line((index) => !lacks(index), kind),
    count ? line((index) => lacks(index - 1) || lacks(index) || lacks(index + 1), `partial ${kind}`) : null,
    ...(x.length <= 15 && kind !== "faint" ? dots(2.5) : []),
  ];
}

function followPointer(host, picture, series, { px, top, bottom, width, yText = number }) {
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  const tip = html("div", { class: "tip" });
  picture.addEventListener("pointerleave", () => (cursor.remove(), tip.remove()));
  picture.addEventListener("pointermove", (event) => {
    const at = event.clientX - picture.getBoundingClientRect().left;
    const near = series.flatMap((one) => {
      const gaps = Array.from(one.x, (value) => Math.abs(px(value) - at));
      const gap = extent([gaps])[0];
      const covers = gap < 20 || (px(one.x[0]) <= at && at <= px(one.x.at(-1)));
      return covers ? [{ one, gap, index: gaps.indexOf(gap) }] : [];
    });
    if (!near.length) return void (cursor.remove(), tip.remove());
    const nearest = near.reduce((best, other) => (other.gap < best.gap ? other : best));
    const x = nearest.one.x[nearest.index];
    const rows = near.slice(0, 10).map(({ one, index }) => {
      const range = Number.isFinite(one.low?.[index]) ? ` ${intervalText([one.low[index], one.high[index]])}` : "";
      const runs = one.count ? ` · ${countOf(one.count[index], "run")}` : "";
      return html("div", {}, swatch(one.tint), html("b", {}, yText(one.y[index])), " ",
        one.labels?.[index] ?? one.label, html("small", {}, range + runs));
    });
    picture.append(fill(cursor, { x1: px(x), x2: px(x) }, []));
    host.append(refill(tip, html("small", {}, `at ${number(x)}`), rows));
    const beside = at > width / 2 ? at - tip.offsetWidth - 14 : at + 14;
    tip.style.left = `${Math.max(0, Math.min(beside, width - tip.offsetWidth))}px`;
  });
}
