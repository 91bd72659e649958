"use strict";
// Elements and numbers. Text reaches the page only as text nodes, so no name is ever read as markup.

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

// The focus goes to the new control that stands where the focused one stood.
function refill(node, ...children) {
  const controls = () => [...node.querySelectorAll("button, select, input, [tabindex]")];
  const place = controls().indexOf(document.activeElement);
  node.replaceChildren();
  fill(node, {}, children);
  controls()[place]?.focus({ preventScroll: true });
  return node;
}

// The first twenty are far apart in Oklab. After them, hues go round by the golden angle, at three lightnesses.
function colour(index) {
  if (index < 20) return `var(--c${index})`;
  const [hue, lightness] = [((index - 20) * 137.508) % 360, [44, 30, 56][index % 3]];
  return `light-dark(hsl(${hue} 70% ${lightness}%), hsl(${hue} 70% ${lightness + 22}%))`;
}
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

function unpack(text, Numbers = Float32Array) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Numbers(bytes.buffer);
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
