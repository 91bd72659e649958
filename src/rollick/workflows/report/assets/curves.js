// Learning curves: the seeds of a group become one line with a band.

const BANDS = ["range of the runs", "95% interval of the mean", "every run"];
const BAND_NOTES = [
  "A line is the mean of a group's runs, and its band goes from the lowest to the highest.",
  "A line is the mean of a group's runs, and its band is the 95% confidence interval over its seeds.",
  "A line is one run.",
];
const [STEPS, SECONDS] = [0, 1];
const MAX_TILES = 36;
const SHOWN_AT_FIRST = 20;
// Runs overshoot a limit by different amounts, so a curve counts this share beyond its own ends.
const SLACK = 0.02;

function curveOf(run, metric, axis, unit) {
  const found = run.curves.find(([name]) => name === metric);
  if (!found) return null;
  const x = unpack(run.axes[found[1]][axis], axis === STEPS ? Float64Array : Float32Array);
  const known = (_, index) => Number.isFinite(x[index]);
  const curve = { x: x.filter(known).map((value) => value / unit), y: unpack(found[2]).filter(known), label: run.name, seed: run.seed ?? run.name };
  if (found[3]) Object.assign(curve, { low: unpack(found[3][0]).filter(known), high: unpack(found[3][1]).filter(known), hasPeaks: true });
  return curve.x.length ? curve : null;
}

// A curve's values at rising positions.
function sample({ x, y }, positions) {
  let next = 0;
  return positions.map((position) => {
    if (position < x[0] * (1 - SLACK) || position > x.at(-1) * (1 + SLACK)) return NaN;
    while (next < x.length - 1 && x[next] < position) next++;
    if (next === 0 || x[next] <= position) return y[next];
    return y[next - 1] + ((y[next] - y[next - 1]) * (position - x[next - 1])) / (x[next] - x[next - 1]);
  });
}

// Each run's extremes widen the band at the nearest position, since its own points may lie between those.
function widenToExtremes(pool, curves) {
  for (const { x, y, low = y, high = y } of curves) {
    let nearest = 0;
    x.forEach((position, index) => {
      while (Math.abs(pool.x[nearest + 1] - position) <= Math.abs(pool.x[nearest] - position)) nearest++;
      const [lowest, highest] = extent([[pool.low[nearest], pool.high[nearest], pool.y[nearest], low[index], high[index]]]);
      if (lowest < highest) [pool.low[nearest], pool.high[nearest]] = [lowest, highest];
    });
  }
  pool.hasPeaks = curves.some((curve) => curve.hasPeaks);
}

function pooled(curves, band, student) {
  // Runs with the same seed are not independent, so they count as one.
  if (band === 1) curves = [...Map.groupBy(curves, (curve) => curve.seed).values()].map((own) => pooled(own, 0, student));
  if (curves.length === 1) return curves[0];
  const longest = curves.reduce((best, curve) => (curve.x.at(-1) > best.x.at(-1) ? curve : best));
  const earliest = curves.reduce((best, curve) => (curve.x[0] < best.x[0] ? curve : best));
  const x = [...earliest.x.filter((position) => position < longest.x[0]), ...longest.x];
  const sampled = curves.map((curve) => sample(curve, x));
  const pool = { x, y: [], low: [], high: [], count: [], total: curves.length };
  x.forEach((_, index) => {
    const values = sampled.map((own) => own[index]).filter(Number.isFinite);
    const count = values.length;
    const mean = sum(values) / count;
    const error = Math.sqrt(sum(values.map((value) => (value - mean) ** 2)) / (count - 1) / count) * student[count];
    const range = extent([values]);
    const hasBand = band === 0 ? count > 1 : range[0] < range[1];
    const [low, high] = !hasBand ? [NaN, NaN] : band === 0 ? range : [mean - error, mean + error];
    pool.y.push(mean);
    pool.low.push(low);
    pool.high.push(high);
    pool.count.push(count);
  });
  if (band === 0) widenToExtremes(pool, curves);
  return pool;
}

// `view` is this section's part of what the address keeps. `remember` is called when it has changed.
function curveCards(data, section, view, remember) {
  const runs = section.groups.flatMap((group) => group.runs.map((number) => data.runs[number]));
  const rank = (name) => (name.startsWith("eval/") ? 0 : name.includes("reward") ? 1 : name.startsWith("time/") ? 3 : 2);
  const metrics = [...new Set(runs.flatMap((run) => run.curves.map(([name]) => name)))].sort((a, b) => rank(a) - rank(b));
  if (!metrics.length) return [];
  const first = [section.metric, "selfplay/elo", "reward_mean", ...metrics.filter((name) => name.endsWith("loss")), metrics[0]];
  view.metric = [view.metric, ...first].find((name) => metrics.includes(name));
  view.band = BANDS.includes(view.band) ? view.band : BANDS[0];
  const labels = section.groups.map((group) => group.label);
  const hidden = new Set(Array.isArray(view.hidden) ? view.hidden : labels.slice(SHOWN_AT_FIRST));
  const rangeOf = (key) => {
    const [from, to] = [-Infinity, Infinity].map((open, end) => (Number.isFinite(view[key]?.[end]) ? view[key][end] : open));
    return from !== to && Number.isFinite(Math.min(Math.abs(from), Math.abs(to))) ? [Math.min(from, to), Math.max(from, to)] : null;
  };
  const longest = extent([runs.map((run) => run.seconds)])[1];
  const [unit, unitName] = longest >= 7200 ? [3600, "hours"] : longest >= 300 ? [60, "minutes"] : [1, "seconds"];
  const offline = runs.filter((run) => run.offline).length;
  const stepsName = !offline ? "env steps" : offline === runs.length ? "gradient steps" : "env steps; in offline runs, gradient steps";

  const seriesOf = (metric, axis) =>
    section.groups.flatMap((group, index) => {
      if (hidden.has(group.label)) return [];
      const curves = group.runs.map((run) => curveOf(data.runs[run], metric, axis, axis ? unit : 1)).filter(Boolean);
      if (!curves.length) return [];
      const tint = colour(index);
      if (view.band === BANDS[2]) return curves.map((curve) => ({ ...curve, tint, kind: "thin" }));
      return { ...pooled(curves, BANDS.indexOf(view.band), data.student), tint, label: group.label };
    });

  const [main, note, tiles] = [html("div", { class: "pair" }), html("p"), html("div", { class: "tiles" })];
  const others = metrics.filter((name) => !["iteration", "updates", "episodes"].includes(name));
  const isThinned = runs.some((run) => run.curves.some((curve) => curve[3]));
  function update() {
    const zoomed = (key) => ({ range: rangeOf(key), onZoom: (range) => set(key, key === "steps" ? range.map(Math.round) : range) });
    const options = { height: 300, log: view.log };
    const band = BANDS.indexOf(view.band);
    refill(main,
      chart(`${view.metric} by steps`, () => seriesOf(view.metric, STEPS), { ...options, ...zoomed("steps"), xLabel: stepsName }),
      chart(`${view.metric} by time`, () => seriesOf(view.metric, SECONDS), { ...options, ...zoomed("time"), xLabel: unitName }));
    refill(note, BAND_NOTES[band], band < 2 && " It is dotted where only some of them have a value.",
      isThinned && ` In long histories a point is the mean of its neighbours, and an outlined band has their extremes.`,
      isThinned && band === 1 && " Beside an interval they are not shown.",
      " To zoom, type the steps or drag the mouse across a chart.");
    refill(tiles, others.slice(0, MAX_TILES).map((name) => chart(name, () => seriesOf(name, STEPS), zoomed("steps"))));
    legend.forEach((button, index) => button.setAttribute("aria-pressed", !hidden.has(labels[index])));
    ends.forEach((input, end) => (input.value = view.steps?.[end] ?? ""));
  }
  function set(key, value) {
    view[key] = value;
    remember();
    update();
  }
  function hide(chosen, isHidden) {
    chosen.forEach((label) => (isHidden ? hidden.add(label) : hidden.delete(label)));
    set("hidden", [...hidden]);
  }
  const legend = section.groups.map((group, index) =>
    html("button", { onclick: () => hide([group.label], !hidden.has(group.label)) },
      swatch(colour(index)), group.label, " ", html("small", {}, countOf(group.runs.length, "run"))));
  const everyGroup = labels.length > 2 && [["All", false], ["None", true]].map(([text, isHidden]) =>
    html("button", { onclick: () => hide(labels, isHidden) }, text));
  const onchange = () => set("steps", ends.map((input) => (input.value === "" ? null : input.valueAsNumber)));
  const ends = ["First step", "Last step"].map((label) => html("input", { type: "number", step: "any", "aria-label": label, onchange }));
  const controls = [
    select("Metric", metrics, metrics.indexOf(view.metric), (index) => set("metric", metrics[index])),
    select("Show", BANDS, BANDS.indexOf(view.band), (index) => set("band", BANDS[index])),
    html("label", {}, html("input", { type: "checkbox", checked: view.log ? "" : null, onchange: (event) => set("log", event.target.checked) }), "Log scale"),
    html("label", {}, "Steps", ends[0], "to", ends[1]),
    html("button", { onclick: () => (delete view.time, set("steps", undefined)) }, "Reset zoom"),
  ];
  update();
  const more = others.length > MAX_TILES ? ` These are the first ${MAX_TILES}; the menu above has all ${metrics.length}.` : "";
  return [
    card("curves", "Learning curves", controls, html("div", { class: "legend" }, everyGroup, legend), main, note),
    card("metrics", "Metrics", [], html("p", {}, `Each metric by steps, for the groups selected under Learning curves.${more}`), tiles),
  ];
}
