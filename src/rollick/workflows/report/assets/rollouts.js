// Saved episodes and videos.

const tintOf = (name) => colour(name.startsWith("observation") ? 0 : name.startsWith("action") ? 1 : name === "value" ? 4 : 2);

function rolloutsCard(files) {
  if (!files.length) return null;
  const [controls, body] = [html("div", { class: "controls" }), html("div")];
  function show(chosen, episode) {
    const file = files[chosen];
    const trace = file.traces[episode];
    const x = unpack(trace.step);
    const traces = trace.values.map(([name, values]) => {
      const whole = file.discrete.includes(name);
      return chart(name, () => [{ x, y: unpack(values), tint: tintOf(name), kind: whole ? "dots" : "" }], { wholeX: true, wholeY: whole });
    });
    const histograms = file.histograms.map(({ name, x, share, width, whole }) =>
      chart(name, () => [{ x: unpack(x), y: unpack(share), tint: tintOf(name) }], { barWidth: width, wholeX: whole, yText: percent }));
    refill(controls,
      select("File", files.map((own) => own.label), chosen, (index) => show(index, 0)),
      select("Episode", file.traces.map((own) => own.label), episode, (index) => show(chosen, index)));
    refill(body,
      html("p", {}, `Step by step in ${trace.label}: ${countOf(trace.length, "step")}, with a return of ${number(trace.return)}.`,
        x.length < trace.length && ` ${x.length} evenly spaced steps are drawn.`,
        file.more_traces && ` The menu lists the file's first ${file.traces.length}.`),
      html("div", { class: "tiles" }, traces),
      html("p", {}, `How often each value occurs, over ${countOf(file.steps, "step")} in ${countOf(file.episodes, "episode")}.`),
      html("div", { class: "tiles" }, histograms));
  }
  show(0, 0);
  return card("rollouts", "Rollouts", controls, body);
}

function videosCard(videos) {
  const figures = videos.map(({ label, source }) => {
    const onerror = (event) => event.target.replaceWith(html("p", {}, "This browser cannot play the file."));
    const player = source.startsWith("data:image/")
      ? html("img", { src: source, alt: label, onerror })
      : html("video", { src: source, controls: "", loop: "", playsinline: "", preload: "metadata", onerror });
    return html("figure", {}, html("h3", {}, label), player);
  });
  return figures.length > 0 && card("videos", "Videos", [], html("div", { class: "pair" }, figures));
}
