// Puts the page together. One env is shown at a time, since scores on different envs have no common scale.

const data = JSON.parse(document.getElementById("data").textContent);
const [tabs, main] = [html("nav", { "aria-label": "Envs" }), html("main")];
const runsOf = (section) => section.groups.flatMap((group) => group.runs);

function showSection(chosen) {
  const section = data.sections[chosen];
  const here = (file) => file.run === null || runsOf(section).includes(file.run);
  const files = [rolloutsCard(data.rollouts.filter(here)), videosCard(data.videos.filter(here))];
  if (!section) return void refill(main, files);
  const [curves, metrics] = curveCards(data, section);
  [...tabs.children].forEach((tab, index) => tab.setAttribute("aria-pressed", index === chosen));
  refill(main, curves, ratingsCard(data, section), scoresCard(section), improvementCard(data, section),
    settingsCard(section), timeCard(data, section), files, metrics);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

const groupCount = sum(data.sections.map((section) => section.groups.length));
const title = data.sections.length === 1 ? data.sections[0].env : "Rollick report";
const facts = [data.runs.length && `${countOf(data.runs.length, "run")} in ${countOf(groupCount, "group")}`,
  data.notes.length && `${countOf(data.notes.length, "note")} below`, `Rollick ${data.version}`, data.made];
refill(tabs, data.sections.map((section, index) =>
  html("button", { onclick: () => showSection(index) }, `${section.env} · ${countOf(runsOf(section).length, "run")}`)));
showSection(0);
fill(document.body, {}, [
  html("header", {}, html("div", {}, html("h1", {}, title), html("p", {}, facts.filter(Boolean).join(" · "))),
    html("button", { onclick: switchTheme }, "Light / dark")),
  data.sweeps.map(sweepCard),
  data.sections.length > 1 && tabs,
  main,
  data.notes.length > 0 && card("notes", "Notes, and what was left out", [], html("ul", {}, data.notes.map((note) => html("li", {}, note)))),
  runsCard(data),
]);
