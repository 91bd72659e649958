// Puts the page together. One env is shown at a time, since scores on different envs have no common scale.

const data = JSON.parse(document.getElementById("data").textContent);
const [tabs, main] = [html("nav", { "aria-label": "Envs" }), html("main")];
const runsOf = (section) => section.groups.flatMap((group) => group.runs);

// Files and sweeps are shown with their runs. Those that have none get a tab of their own, unless there is just one env.
const isLoose = (runs) => runs.length === 0;
const runsOfFile = (file) => (file.run === null ? [] : [file.run]);
const hasLoose = [...data.rollouts, ...data.videos].map(runsOfFile).concat(data.sweeps.map((sweep) => sweep.runs)).some(isLoose);
const looseTab = data.sections.length > 1 ? data.sections.length : 0;

// The view is kept in the address, by the names of envs, metrics and groups. So it outlasts a reload and a new report.
function storedView() {
  try {
    const { env, theme, sections } = JSON.parse(decodeURIComponent(location.hash.slice(1)));
    return { env, theme, sections: new Map(sections.map(([name, own]) => [name, { ...own }])) };
  } catch {
    return { sections: new Map() };
  }
}
const view = storedView();
const remember = () => history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify({ ...view, sections: [...view.sections] }))}`);

function chooseSection(chosen) {
  view.env = data.sections[chosen]?.env ?? null;
  remember();
  showSection(chosen);
}

function showSection(chosen) {
  const section = data.sections[chosen];
  const shown = new Set(section ? runsOf(section) : []);
  const isHere = (runs) => (isLoose(runs) ? chosen === looseTab : runs.some((run) => shown.has(run)));
  const filesHere = (files) => files.filter((file) => isHere(runsOfFile(file)));
  const files = [rolloutsCard(filesHere(data.rollouts)), videosCard(filesHere(data.videos))];
  const sweeps = data.sweeps.map((sweep, place) => isHere(sweep.runs) && sweepCard(sweep, place));
  [...tabs.children].forEach((tab, index) => tab.setAttribute("aria-pressed", index === chosen));
  if (!section) return void refill(main, sweeps, files);
  if (!view.sections.has(section.env)) view.sections.set(section.env, {});
  const [curves, metrics] = curveCards(data, section, view.sections.get(section.env), remember);
  refill(main, sweeps, curves, ratingsCard(data, section), scoresCard(section), improvementCard(data, section),
    settingsCard(section), timeCard(data, section), files, metrics, runsCard(data, section));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  view.theme = dataset.theme = isDark ? "light" : "dark";
  remember();
}

const groupCount = sum(data.sections.map((section) => section.groups.length));
const title = data.sections.length === 1 ? data.sections[0].env : "Rollick report";
const facts = [data.runs.length && `${countOf(data.runs.length, "run")} in ${countOf(groupCount, "group")}`,
  data.notes.length && `${countOf(data.notes.length, "note")} below`, `Rollick ${data.version}`, data.made];
refill(tabs, data.sections.map((section, index) =>
  html("button", { onclick: () => chooseSection(index) }, `${section.env} · ${countOf(runsOf(section).length, "run")}`)),
  hasLoose && looseTab > 0 && html("button", { onclick: () => chooseSection(looseTab) }, "Without a run"));
if (["light", "dark"].includes(view.theme)) document.documentElement.dataset.theme = view.theme;
showSection(view.env === null && hasLoose ? looseTab : Math.max(data.sections.findIndex((section) => section.env === view.env), 0));
fill(document.body, {}, [
  html("header", {}, html("div", {}, html("h1", {}, title), html("p", {}, facts.filter(Boolean).join(" · "))),
    html("button", { onclick: switchTheme }, "Light / dark")),
  data.sections.length > 1 && tabs,
  main,
  data.notes.length > 0 && card("notes", "Notes, and what was left out", [], html("ul", {}, data.notes.map((note) => html("li", {}, note)))),
]);
