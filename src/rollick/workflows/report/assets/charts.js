// Draws charts as SVG.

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
// With `onZoom`, dragging across the chart chooses a `range` of x.
function chart(title, make, options = {}) {
  const height = options.height ?? 150;
  const label = `${title}. The arrow keys read its points.`;
  const host = html("div", { class: "chart", tabindex: 0, role: "group", "aria-label": label, style: { height: `${height}px` } });
  const show = readable(host);
  painters.set(host, (width) => show(draw(host, make(), { ...options, title, width, height })));
  if (options.height) resized.observe(host);
  else if (waiting.push(host) === 1) setTimeout(admitNext, 50);
  return html("figure", {}, html("h3", {}, title), host, chartSavers(title, host, make));
}

// The points within the range, and the nearest on either side, so that lines reach the edges.
function within(one, [from, to]) {
  const first = Math.max(one.x.findLastIndex((x) => x <= from), 0);
  const beyond = one.x.findIndex((x) => x >= to);
  const isApart = one.x.at(-1) < from || one.x[0] > to;
  const cut = (values) => (isApart ? [] : values.slice(first, beyond < 0 ? undefined : beyond + 1));
  return Object.fromEntries(Object.entries(one).map(([key, value]) => [key, typeof value === "object" && value ? cut(value) : value]));
}

function linearScale(range, count, whole) {
  const ends = widened(range, 0.05);
  return { of: (value) => value, ends, ticks: ticks(ends, count, whole) };
}

// A logarithm has no place for zero or less. With such values the scale is linear near zero, and logarithmic on both sides.
function logScale(arrays, range, count) {
  if (range[0] > 0) {
    const ends = widened(range.map(Math.log10), 0.05);
    const marks = ends[1] - ends[0] > 2 ? ticks(ends, count, true).map((power) => 10 ** power)
      : ticks(ends.map((power) => 10 ** power), count).filter((value) => value > 0);
    return { of: Math.log10, ends, ticks: marks };
  }
  const magnitudes = Float64Array.from(arrays.flatMap((values) => [...(values ?? [])]), Math.abs).filter((size) => size > 0).sort();
  if (!magnitudes.length) return linearScale(range, count);
  // A curve that crosses zero has a few tiny values, which need no room of their own.
  const small = Math.max(magnitudes[Math.floor(magnitudes.length / 20)], magnitudes.at(-1) * 1e-6);
  const unit = 10 ** Math.floor(Math.log10(small));
  const of = (value) => Math.asinh(value / unit / 2) / Math.LN10;
  const ends = widened(range.map(of), 0.05);
  const stride = Math.ceil((ends[1] - ends[0]) / (count + 1));
  const sizes = Array.from({ length: 8 }, (_, index) => unit * 10 ** (stride * (index + 1) - (stride === 1)));
  const marks = [0, ...sizes, ...sizes.map((size) => -size)].filter((value) => ends[0] <= of(value) && of(value) <= ends[1]);
  return { of, ends, ticks: marks.length > 1 ? marks : ticks(range[0] < range[1] ? range : widened(range, 0), count), note: "y is logarithmic, but linear near 0" };
}

let clipCount = 0;

// Returns what `readable` needs of the drawing, or null if there is nothing to draw.
function draw(host, whole, options) {
  const { width, height, log, logX, range, barWidth = 0, xLabel, yText = tickText } = options;
  const series = range ? whole.map((one) => within(one, range)).filter((one) => one.x.length) : whole;
  const heights = series.flatMap((one) => [one.y, one.low, one.high]);
  const along = (value) => (logX ? Math.log10(value) : value);
  const [xLow, xHigh] = extent(series.map((one) => one.x)).map(along);
  const yRange = extent(heights);
  if (xLow > xHigh || yRange[0] > yRange[1]) return refill(host, html("p", {}, "Nothing to show.")), null;
  const xs = range ? widened([Number.isFinite(range[0]) ? range[0] : Math.min(xLow, 0), Number.isFinite(range[1]) ? range[1] : xHigh], 0.01)
    : barWidth ? [xLow - 0.7 * barWidth, xHigh + 0.7 * barWidth]
    : options.fitX ? widened([xLow, xHigh], 0.06) : widened([Math.min(xLow, 0), xHigh], 0.01);
  const scale = log ? logScale(heights, yRange, height / 55) : linearScale(yRange, height / 55, options.wholeY);
  if (barWidth) Object.assign(scale, { ends: [0, yRange[1] * 1.05], ticks: ticks([0, yRange[1] * 1.05], height / 55) });
  const left = 12 + 6.5 * Math.max(3, ...scale.ticks.map((value) => yText(value).length));
  const [right, top, bottom] = [width - 12, 6, height - (xLabel ? 36 : 20)];
  const px = (value) => left + ((along(value) - xs[0]) / (xs[1] - xs[0])) * (right - left);
  const py = (value) => bottom - ((scale.of(value) - scale.ends[0]) / (scale.ends[1] - scale.ends[0])) * (bottom - top);
  const xAt = (pixel) => xs[0] + ((pixel - left) / (right - left)) * (xs[1] - xs[0]);
  const clip = `clip${clipCount++}`;
  const layer = (shapes) => series.toReversed().map((one) =>
    svg("g", { "clip-path": `url(#${clip})`, style: { "--colour": one.tint } }, shapes(one)));

  const picture = svg("svg", { width, height, role: "img", "aria-label": options.title },
    svg("clipPath", { id: clip }, svg("path", { d: `M${left - 4},0H${right + 4}V${height}H${left - 4}Z` })),
    scale.ticks.map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: py(value), y2: py(value) }),
      svg("text", { x: left - 7, y: py(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ticks(xs, (right - left) / 70, options.wholeX || logX).map((value) => (logX ? 10 ** value : value)).map((value) =>
      svg("text", { x: px(value), y: bottom + 15, "text-anchor": "middle" }, tickText(value))),
    xLabel && svg("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, [xLabel, scale.note].filter(Boolean).join(" · ")),
    layer((one) => [band(one, px, py)]),
    layer((one) => (barWidth ? bars(one, barWidth, px, py) : marks(one, px, py))),
  );
  picture.style.setProperty("--band-opacity", Math.min(0.16, 0.5 / series.filter((one) => one.low).length));
  refill(host, picture);
  return { ...options, picture, series, px, xAt, left, right, top, bottom };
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

function band({ x, low, high, kind, hasPeaks }, px, py) {
  if (!low || kind === "whiskers") return null;
  const point = (values) => (index) => `${px(x[index]).toFixed(1)},${py(values[index]).toFixed(1)}`;
  const outline = (part) => `M${[...part.map(point(high)), ...part.toReversed().map(point(low))].join("L")}Z`;
  const d = stretches(x.length, (index) => Number.isFinite(py(low[index]) + py(high[index]))).map(outline).join("");
  return d ? svg("path", { class: hasPeaks ? "band peaks" : "band", d }) : null;
}

function marks({ x, y, low, high, count, total, radius, kind = "" }, px, py) {
  const point = (values) => (index) => `${px(x[index]).toFixed(1)},${py(values[index]).toFixed(1)}`;
  const known = (values, index) => Number.isFinite(px(x[index]) + py(values[index]));
  const line = (holds, style) => {
    const parts = stretches(x.length, (index) => known(y, index) && holds(index));
    return svg("path", { class: `line ${style}`, d: parts.map((part) => `M${part.map(point(y)).join("L")}h0`).join("") }); // h0 shows a lone point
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
    ...(x.length <= 15 ? dots(2.5) : []),
  ];
}
