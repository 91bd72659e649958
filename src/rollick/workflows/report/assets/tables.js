// Scores, settings, time and the list of runs.

const PHASES = [
  ["collect", "collecting", colour(6)],
  ["learn", "learning", colour(4)],
  ["server", "learning on the server", colour(0)],
  ["transfer", "transfer to the server", colour(7)],
  ["retry", "retrying the server", colour(3)],
  ["sync", "sending weights", colour(1)],
  ["eval", "evaluating", colour(2)],
  ["gate", "the self-play gate", colour(5)],
  ["other", "checkpoints, callbacks and the rest", "var(--muted)"],
];

const cell = (content, kind) => html("td", { class: kind }, content);
// `value` is what a CSV file gets in the place of the cell's text.
const valued = (value, node) => Object.assign(node, { value });
const numberCell = (value, kind = "", text = number(value)) => valued(value, cell(text, `number ${kind}`));
const head = (content, kind) => html("th", { class: kind, scope: "col" }, content);
const groupHead = (group, index) => html("th", { scope: "row" }, swatch(colour(index)), group.label);

function table(heads, rows, most = rows.length > 20 ? 12 : 20) {
  const lines = rows.map((row, index) => html("tr", { hidden: index < most ? null : "" }, row));
  const whole = html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, lines));
  function toggle(event) {
    const showsAll = lines.at(-1).hidden;
    lines.slice(most).forEach((line) => (line.hidden = !showsAll));
    event.target.textContent = showsAll ? "Show fewer" : `Show all ${rows.length}`;
  }
  return html("div", {}, html("div", { class: "scroll" }, whole), html("div", { class: "below" },
    rows.length > most && html("button", { onclick: toggle }, `Show all ${rows.length}`),
    html("button", { class: "saver", "aria-label": "Save as CSV", onclick: () => saveTable(whole) }, "CSV")));
}

// The places of a section's groups, for each task. Scores on different tasks share no ranking and no scale.
const byTask = (section, places) => [...Map.groupBy(places, (place) => section.groups[place].task)];
const taskHeading = (task) => (task ? html("h3", { class: "task" }, `With ${task}`) : null);

function scoresCard(section) {
  const cautions = section.cautions.length > 0 && html("ul", { class: "cautions" }, section.cautions.map((text) => html("li", {}, text)));
  if (!section.metric) return card("scores", "Scores", [], cautions);
  const about = `The interquartile mean (IQM) of each run's last ${section.metric}, with a 95% interval over the seeds.`;
  return card("scores", "Scores", [], html("p", {}, about, section.less_is_better && " Lower is better."),
    byTask(section, [...section.groups.keys()]).flatMap(([task, places]) => [taskHeading(task), scoresTable(section, places)]),
    cautions);
}

function scoresTable(section, places) {
  const [low, high] = widened(extent(places.flatMap((index) => [section.groups[index].scores, section.groups[index].iqm_ci95])), 0);
  const share = (value) => `${(100 * value) / (high - low)}%`;
  const mark = (kind, value, style) => html("span", { class: kind, title: number(value), style: { left: share(value - low), ...style } });
  const rows = places.map((index) => {
    const group = section.groups[index];
    return [
      groupHead(group, index),
      numberCell(group.scores.length),
      numberCell(group.iqm, "", html("b", {}, number(group.iqm))),
      valued(group.iqm_ci95 ?? [NaN, NaN], cell(group.iqm_ci95 ? intervalText(group.iqm_ci95) : "–", "number")),
      valued(group.scores.join(" "), cell(group.iqm !== null && html("div", { class: "strip", style: { "--colour": colour(index) } },
        group.iqm_ci95 && mark("interval", group.iqm_ci95[0], { width: share(group.iqm_ci95[1] - group.iqm_ci95[0]) }),
        group.scores.map((score) => mark("score", score)), mark("centre", group.iqm)), "wide optional")),
    ];
  });
  const ends = html("div", { class: "ends" }, html("span", {}, number(low)), html("span", {}, number(high)));
  const interval = valued(["95% low", "95% high"], head("95% interval", "number"));
  return table([head("Group"), head("Seeds", "number"), head("IQM", "number"), interval, valued("Scores", head(ends, "wide optional"))], rows);
}

function improvementCard(data, section) {
  if (!section.comparisons.length) return null;
  const chances = new Map();
  for (const [row, column, value, interval] of section.comparisons) {
    chances.set(`${row} ${column}`, [value, interval]);
    chances.set(`${column} ${row}`, [1 - value, interval && [1 - interval[1], 1 - interval[0]]]);
  }
  const compared = [...new Set(section.comparisons.flatMap((pair) => pair.slice(0, 2)))].sort((a, b) => a - b);
  const chance = (row, column) => {
    if (!chances.has(`${row} ${column}`)) return cell("–", "chance unset");
    const [value, interval] = chances.get(`${row} ${column}`);
    const isClear = interval && (interval[0] > 0.5 || interval[1] < 0.5);
    const strength = isClear ? Math.abs(value - 0.5) * 44 : 0;
    const background = `color-mix(in srgb, ${value > 0.5 ? "var(--c2)" : "var(--bad)"} ${strength}%, transparent)`;
    return valued(value, html("td", { class: "chance", style: { background } }, html("b", {}, percent(value)),
      html("small", {}, interval ? interval.map(percent).join(" to ") : "one run")));
  };
  const best = section.groups.length > data.most_compared && ` It is given for the best ${data.most_compared} groups.`;
  return card("improvement", "Probability of improvement", [],
    html("p", {}, "The chance that a run of the row's group beats a run of the column's, with a 95% interval. A tie counts as a half. A colour means that the interval excludes 50%.", best),
    byTask(section, compared).flatMap(([task, places]) => [taskHeading(task),
      table([head(""), places.map((index) => head([swatch(colour(index)), section.groups[index].label], "chance-head"))],
        places.map((row) => [groupHead(section.groups[row], row), places.map((column) => chance(row, column))]))]));
}

function settingsCard(section) {
  const { groups, differences, shared } = section;
  const value = (text) => cell(text ?? "–", text === null ? "unset" : null);
  const key = (text) => html("th", { scope: "row" }, text);
  // The longer side runs down the page.
  const differing = groups.length > differences.length
    ? table([head("Group"), differences.map(([name]) => head(name))],
        groups.map((group, index) => [groupHead(group, index), differences.map(([, values]) => value(values[index]))]))
    : table([head("Setting"), groups.map((group, index) => head([swatch(colour(index)), group.label]))],
        differences.map(([name, values]) => [key(name), values.map(value)]));
  const about = differences.length ? "The settings in which the groups differ." : "There is one group, so no setting that affects learning differs.";
  return card("settings", "Config differences", [], html("p", {}, about), differences.length > 0 && differing,
    html("details", {}, html("summary", {}, `${countOf(shared.length, "setting")} in common`),
      table([head("Setting"), head("Value")], shared.map(([name, text]) => [key(name), value(text)]), Infinity)));
}

function timeCard(data, section) {
  const used = new Set();
  const rows = section.groups.flatMap((group, index) => {
    const runs = group.runs.map((number) => data.runs[number]).filter((run) => run.seconds > 0);
    if (!runs.length) return [];
    const spent = PHASES.map(([phase]) => sum(runs.map((run) => run.phases[phase])) / runs.length);
    const parts = PHASES.map(([phase, name, tint], place) => {
      const share = spent[place] / sum(spent);
      if (share < 0.001) return null;
      used.add(phase);
      const title = `${name}: ${duration(spent[place])}, ${percent(share)}`;
      return html("span", { title, style: { "--colour": tint, width: `${100 * share}%` } }, share > 0.15 && percent(share));
    });
    const seconds = sum(runs.map((run) => run.seconds));
    const speed = sum(runs.map((run) => run.steps)) / seconds;
    return [[groupHead(group, index), numberCell(seconds / runs.length, "", duration(seconds / runs.length)), numberCell(speed, "optional"),
      valued(parts.filter(Boolean).map((part) => part.title).join("; "), cell(html("div", { class: "stack" }, parts), "wide"))]];
  });
  const legend = PHASES.filter(([phase]) => used.has(phase)).map(([, name, tint]) => html("span", {}, swatch(tint), name));
  return rows.length > 0 && card("time", "Where the time went", [], html("div", { class: "legend" }, legend),
    table([head("Group"), valued("Mean seconds", head("Mean time", "number")), head("Steps/s", "number optional"), head("Share of the training loop", "wide")], rows));
}

function runsCard(data, section) {
  const entries = section.groups.flatMap((group, index) =>
    group.runs.map((number, place) => ({ ...data.runs[number], group: group.label, index, score: group.last[place] })));
  const aside = (text) => text && [" ", html("small", {}, text)];
  const columns = [
    ["Run", "name", (run) => [run.name, ...(aside(run.title !== run.name && run.title) || [])]],
    ["Group", "group", (run) => [swatch(colour(run.index)), run.group], "optional"],
    ["Seed", "seed", (run) => run.seed ?? "–", "number optional"],
    ["Status", "status", (run) => [html("span", { class: ["failed", "running", "interrupted"].find((own) => own === run.status) }, run.status),
      ...(aside(run.status === "finished" ? run.ending && `by ${run.ending}` : run.ending) || [])]],
    ["Steps", "steps", (run) => number(run.steps), "number"],
    ["Time", "seconds", (run) => duration(run.seconds), "number optional"],
    ["Score", "score", (run) => number(run.score), "number"],
  ];
  const host = html("div");
  const { compare } = new Intl.Collator("en", { numeric: true });
  let [sortedBy, direction] = [null, 1];
  function sortBy(key) {
    [sortedBy, direction] = [key, sortedBy === key ? -direction : 1];
    entries.sort(({ [key]: a }, { [key]: b }) =>
      a === null || b === null ? (a === null) - (b === null) : direction * (typeof a === "number" ? a - b : compare(a, b)));
    update();
  }
  const update = () => refill(host, table(
    columns.map(([name, key, , kind]) =>
      valued(key, head(html("button", { onclick: () => sortBy(key) }, name, sortedBy === key && (direction > 0 ? " ↑" : " ↓")), kind))),
    entries.map((run) => columns.map(([, key, content, kind]) => valued(run[key], cell(content(run), kind)))), Infinity));
  update();
  return entries.length > 0 && card("runs", "Runs", [], host);
}
