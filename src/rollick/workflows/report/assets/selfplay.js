// A self-play run's champions, and each decision of its gate.

const DECISION_TINTS = new Map([["stronger", colour(2)], ["mixed", colour(5)], ["weaker", "var(--bad)"], ["diverged", "var(--bad)"]]);
const decisionTint = (decision) => DECISION_TINTS.get(decision) ?? "var(--muted)";

function ratingsChart(run, tint) {
  const [x, y, low, high, champions] = ["steps", "elo", "low", "high", "champion"].map((key) => run.ratings.map((row) => row[key]));
  const series = { x, y, low, high, tint, kind: "whiskers", labels: champions.map((own) => `champion ${own}`) };
  return chart(run.name, () => [series], { height: 240, xLabel: "env steps" });
}

function gatesTable(run) {
  const gates = run.last_gate ? [...run.gates, { steps: run.steps, decision: run.last_gate, isLast: true }] : run.gates;
  const counts = [...Map.groupBy(gates, (gate) => gate.decision)].map(([decision, own]) => `${own.length} ${decision}`);
  const rows = gates.map((gate) => [
    numberCell(gate.steps),
    cell([swatch(decisionTint(gate.decision)), gate.decision, gate.isLast && html("small", {}, " at the stop")]),
    ["champion", "wins", "draws", "losses"].map((key) => numberCell(gate[key])),
  ]);
  const heads = [head("Steps", "number"), head("Decision"), ["Against", "Won", "Drawn", "Lost"].map((name) => head(name, "number"))];
  return [html("p", {}, `Gate decisions: ${counts.join(", ") || "none yet"}.`), rows.length > 0 && table(heads, rows, 8)];
}

function ratingsCard(data, section) {
  const figures = section.groups.flatMap((group, index) =>
    group.runs.map((number) => data.runs[number]).filter((run) => run.self_play).map((run) => {
      const last = run.ratings.at(-1);
      const best = last
        ? `Champion ${last.champion} has ${WHOLE.format(last.elo)} Elo (${WHOLE.format(last.low)} to ${WHOLE.format(last.high)}).`
        : "No checkpoint has a rated champion yet.";
      return html("div", { class: "pair league" },
        html("div", {}, last ? ratingsChart(run, colour(index)) : html("h3", {}, run.name), html("p", {}, best)), html("div", {}, gatesTable(run)));
    }));
  const about = "Each champion's Elo rating with its 95% interval. Random play has 0. Ratings compare the champions of one run only.";
  return figures.length ? card("ratings", "Self-play ratings and gates", [], html("p", {}, about), figures) : null;
}
