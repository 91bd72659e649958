// A sweep: its winner, the score against each number that was searched, and every point.

function sweepCard(sweep, place) {
  const { best, keys, points, metric } = sweep;
  const estimate = (mean, interval) => [html("b", {}, number(mean)), interval && interval[0] < interval[1] && ` (95% interval ${intervalText(interval)})`];
  const hasTasks = points.some((point) => point.task > 0);
  const verdict = best && html("ul", { class: "verdict" },
    html("li", {}, `Point ${best.point} is best, with ${metric} `, html("b", {}, number(best.score)), ". Its best run is ", html("code", {}, best.run)),
    best.fresh_score !== null && html("li", {}, `Trained again on ${countOf(best.fresh_seeds, "fresh seed")}: `,
      estimate(best.fresh_score, best.fresh_ci95), ". Unlike the winning score, this is not inflated by picking the best."),
    best.evaluation && html("li", {}, `That run's checkpoint on ${countOf(best.evaluation.episodes, "new episode")}: reward `,
      estimate(best.evaluation.reward_mean, best.evaluation.reward_ci95)));

  const finished = points.filter((point) => point.status === "finished" && point.score !== null);
  const tiles = keys.map((key, column) => {
    const valueOf = (point) => point.values[column]?.[1] ?? null;
    const known = finished.filter((point) => valueOf(point) !== null).sort((a, b) => valueOf(a) - valueOf(b));
    const [low, high] = extent([known.map(valueOf)]);
    if (known.length < 3 || low === high) return null;
    const logX = low > 0 && high / low >= 20;
    const series = [...Map.groupBy(known, (point) => point.task ?? 0)].map(([task, own]) => ({ kind: "dots", radius: 3, tint: colour(task),
      x: own.map(valueOf), y: own.map((point) => point.score), labels: own.map((point) => `point ${point.point}`) }));
    return chart(`${metric} by ${key}`, () => series, { fitX: true, logX });
  });

  const hasSeeds = points.some((point) => point.scores.length > 1);
  const status = (point) => [html("span", { class: ["failed", "running", "interrupted"].find((own) => own === point.status) }, point.status),
    point.parent !== null && html("small", {}, ` from ${point.parent}`)];
  const rows = points.map((point) => [
    html("th", { scope: "row" }, hasTasks && swatch(colour(point.task)), String(point.point)),
    point.values.map((value) => valued(value?.[1] ?? value?.[0], cell(value?.[0] ?? "–", value ? null : "unset"))),
    cell(status(point)), numberCell(point.steps, "optional"), numberCell(point.score, "", html("b", {}, number(point.score))),
    hasSeeds && cell(html("small", {}, point.scores.map((score) => number(score)).join(", ")), "number optional"),
  ]);
  const heads = [head("Point"), keys.map((key) => head(key)), head("Status"), head("Steps", "number optional"), head(metric, "number"),
    hasSeeds && head("By seed", "number optional")];
  const about = [`${countOf(points.length, "point")}, ranked by the ${sweep.mode === "max" ? "highest" : "lowest"} last ${metric}`,
    hasSeeds && " as a mean over seeds", ". ",
    hasTasks && "They were scored on different envs, so there is no winner, and only points of the same colour can be compared. ",
    finished.length < points.length && "Those that trained longest come first. ",
    sweep.status !== "finished" && `The sweep is ${sweep.status}.`];
  return card(`sweep-${place}`, `Sweep ${sweep.name}`, [], html("p", {}, about), verdict,
    tiles.some(Boolean) && html("div", { class: "tiles" }, tiles), table(heads.flat(), rows.map((row) => row.flat())));
}
