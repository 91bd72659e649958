// Learning curves: the seeds of a group become one line with a band.

const BANDS = ["range of the runs", "95% interval of the mean", "every run"];
const BAND_NOTES = [
  "A line is the mean of a group's runs, and its band goes from the lowest to the highest.",
  "A line is the mean of a group's runs, and its band is the 95% confidence interval over its seeds.",
  "A line is one run.",
];
const [STEPS, SECONDS] = [0, 1];
const MAX_TILES = 36;

function curveOf(run, metric, axis, unit) {
  const found = run.curves.find(([name]) => name === metric);
  if (!found) return null;
  const x = unpack(run.axes[found[1]][axis]);
  const known = (_, index) => Number.isFinite(x[index]);
  const curve = { x: x.filter(known).map((value) => value / unit), y: unpack(found[2]).filter(known), label: run.name, seed: run.seed ?? run.name };
  return curve.x.length ? curve : null;
}

// A curve's values at rising positions. Runs overshoot a limit by different amounts, hence the slack at the ends.
function sample({ x, y }, positions, slack) {
  let next = 0;
  return positions.map((position) => {
    if (position < x[0] - slack || position > x.at(-1) + slack) return NaN;
    while (next < x.length - 1 && x[next] < position) next++;
    if (next === 0 || x[next] <= position) return y[next];
    return y[next - 1] + ((y[next] - y[next - 1]) * (position - x[next - 1])) / (x[next] - x[next - 1]);
  });
}

function pooled(curves, band, student) {
  // Runs with the same seed are not independent, so they count as one.
  if (band === 1) curves = [...Map.groupBy(curves, (curve) => curve.seed).values()].map((own) => pooled(own, 0, student));
  if (curves.length === 1) return { x: curves[0].x, y: curves[0].y };
  const longest = curves.reduce((best, curve) => (curve.x.at(-1) > best.x.at(-1) ? curve : best));
  const earliest = curves.reduce((best, curve) => (curve.x[0] < best.x[0] ? curve : best));
  const x = [...earliest.x.filter((position) => position < longest.x[0]), ...longest.x];
  const sampled = curves.map((curve) => sample(curve, x, 0.02 * (x.at(-1) - x[0])));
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
  return pool;
}

function curveCards(data, section) {
  const runs = section.groups.flatMap((group) => group.runs.map((number) => data.runs[number]));
  const rank = (name) => (name.startsWith("eval/") ? 0 : name.includes("reward") ? 1 : name.startsWith("time/") ? 3 : 2);
  const metrics = [...new Set(runs.flatMap((run) => run.curves.map(([name]) => name)))].sort((a, b) => rank(a) - rank(b));
  if (!metrics.length) return [];
  const first = [section.metric, "selfplay/elo", "reward_mean", ...metrics.filter((name) => name.endsWith("loss")), metrics[0]];
  const view = { metric: first.find((name) => metrics.includes(name)), band: 0, log: false };
  const shown = new Set(section.groups.slice(0, data.most_compared));
  const longest = extent([runs.map((run) => run.seconds)])[1];
  const [unit, unitName] = longest >= 7200 ? [3600, "hours"] : longest >= 300 ? [60, "minutes"] : [1, "seconds"];
  const offline = runs.filter((run) => run.offline).length;
  const stepsName = !offline ? "env steps" : offline === runs.length ? "gradient steps" : "env steps; in offline runs, gradient steps";

  const seriesOf = (metric, axis, withHidden) =>
    section.groups.flatMap((group, index) => {
      if (!shown.has(group) && !withHidden) return [];
      const curves = group.runs.map((run) => curveOf(data.runs[run], metric, axis, axis ? unit : 1)).filter(Boolean);
      if (!curves.length) return [];
      const tint = colour(index);
      if (shown.has(group) && view.band === 2) return curves.map((curve) => ({ ...curve, tint, kind: "thin" }));
      const pool = pooled(curves, view.band, data.student);
      return shown.has(group) ? { ...pool, tint, label: group.label } : { x: pool.x, y: pool.y, tint, kind: "faint" };
    });

  const [main, note, tiles] = [html("div", { class: "pair" }), html("p"), html("div", { class: "tiles" })];
  const others = metrics.filter((name) => !["iteration", "updates", "episodes"].includes(name));
  const isThinned = runs.some((run) => run.axes.every(([steps]) => unpack(steps).length < run.lines));
  function update() {
    const options = { height: 300, log: view.log };
    const withHidden = section.groups.length > data.most_compared;
    refill(main,
      chart(`${view.metric} by steps`, () => seriesOf(view.metric, STEPS, withHidden), { ...options, xLabel: stepsName }),
      chart(`${view.metric} by time`, () => seriesOf(view.metric, SECONDS, withHidden), { ...options, xLabel: unitName }));
    refill(note, BAND_NOTES[view.band], view.band < 2 && " It is dotted where only some of them have a value.",
      isThinned && " Long histories are thinned by averaging neighbours.");
    refill(tiles, others.slice(0, MAX_TILES).map((name) => chart(name, () => seriesOf(name, STEPS, false))));
  }
  const set = (key, value) => ((view[key] = value), update());
  const legend = section.groups.map((group, index) => {
    const onclick = (event) => {
      if (!shown.delete(group)) shown.add(group);
      event.currentTarget.setAttribute("aria-pressed", shown.has(group));
      update();
    };
    return html("button", { "aria-pressed": shown.has(group), onclick },
      swatch(colour(index)), group.label, " ", html("small", {}, countOf(group.runs.length, "run")));
  });
  const controls = [
    select("Metric", metrics, metrics.indexOf(view.metric), (index) => set("metric", metrics[index])),
    select("Show", BANDS, 0, (index) => set("band", index)),
    html("label", {}, html("input", { type: "checkbox", onchange: (event) => set("log", event.target.checked) }), "Log scale"),
  ];
  update();
  const more = others.length > MAX_TILES ? ` These are the first ${MAX_TILES}; the menu above has all ${metrics.length}.` : "";
  return [
    card("curves", "Learning curves", controls, html("div", { class: "legend" }, legend), main, note),
    card("metrics", "Metrics", [], html("p", {}, `Each metric by steps, for the groups selected under Learning curves.${more}`), tiles),
  ];
}

function ratingsCard(data, section) {
  const figures = section.groups.flatMap((group, index) =>
    group.runs.map((number) => data.runs[number]).filter((run) => run.self_play).map((run) => {
      const [x, y, low, high, champions] = ["steps", "elo", "low", "high", "champion"].map((key) => run.ratings.map((row) => row[key]));
      const series = { x, y, low, high, tint: colour(index), kind: "whiskers", labels: champions.map((own) => `champion ${own}`) };
      const last = run.ratings.at(-1);
      const gates = run.decisions.map(([decision, count]) => `${count} ${decision}`).join(", ") || "none yet";
      const best = last
        ? `Champion ${last.champion} has ${WHOLE.format(last.elo)} Elo (${WHOLE.format(last.low)} to ${WHOLE.format(last.high)}).`
        : "No checkpoint has a rated champion yet.";
      return html("div", {}, last ? chart(run.name, () => [series], { height: 240, xLabel: "env steps" }) : html("h3", {}, run.name),
        html("p", {}, `${best} Gate decisions: ${gates}.`));
    }));
  const about = "Each champion's Elo rating with its 95% interval. Random play has 0. Ratings compare the champions of one run only.";
  return figures.length ? card("ratings", "Self-play ratings", [], html("p", {}, about), html("div", { class: "pair" }, figures)) : null;
}
