// Saves a chart as SVG or PNG, and a table as CSV.

const PAINT = ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-opacity", "stroke-dasharray", "stroke-linejoin", "stroke-linecap", "opacity", "font-size"];
const LINE_HEIGHT = 18;
const PNG_SCALE = 2;

function download(title, suffix, blob) {
  const link = html("a", { href: URL.createObjectURL(blob), download: `${title.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 80)}.${suffix}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// An apostrophe keeps a spreadsheet from running text as a formula. Numbers need none.
function csvCell(value) {
  if (typeof value === "number") return Number.isFinite(value) ? String(value) : "";
  const text = value ?? "";
  const isFormula = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(text) && !/^-[\d.]+(e[-+]?\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// A cell's `value`, where it has one, is its number in full, or a list for several columns. Excel needs the byte order mark to read UTF-8.
function saveTable(table) {
  const rows = [...table.rows].map((row) => [...row.cells].flatMap((cell) => ("value" in cell ? cell.value : cell.textContent)).map(csvCell).join(","));
  download(table.closest("section").id, "csv", new Blob(["\ufeff", rows.join("\r\n"), "\r\n"], { type: "text/csv" }));
}

// A file of its own has no style sheet, so each shape gets its colours, and the picture a title and a legend.
function standalone(title, host, series) {
  const picture = host.querySelector("svg");
  const copy = picture.cloneNode(true);
  const originals = [...picture.querySelectorAll("*")];
  copy.querySelectorAll("*").forEach((shape, index) => {
    const style = getComputedStyle(originals[index]);
    shape.removeAttribute("style");
    PAINT.forEach((name) => shape.setAttribute(name, style.getPropertyValue(name)));
  });
  copy.querySelectorAll(".cursor, .chosen").forEach((shape) => shape.remove());
  const resolved = (tint) => {
    const probe = host.appendChild(html("span", { style: { color: tint } }));
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  };
  const text = (content, attributes) =>
    svg("text", { fill: resolved("var(--text)"), "font-size": 12, ...attributes }, content.toWellFormed().replace(/[\0-\x1f\ufffe\uffff]/g, " "));
  const named = series.filter((one) => one.label);
  const [width, bottom] = [picture.width.baseVal.value, picture.height.baseVal.value + 1.5 * LINE_HEIGHT];
  const height = bottom + LINE_HEIGHT * named.length + 6;
  const legend = named.map((one, index) => [
    svg("rect", { x: 12, y: bottom + LINE_HEIGHT * index + 4, width: 10, height: 10, fill: resolved(one.tint) }),
    text(one.label, { x: 28, y: bottom + LINE_HEIGHT * index + 13 }),
  ]);
  const whole = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": "sans-serif" },
    svg("rect", { width, height, fill: resolved("var(--card)") }), text(title, { x: 12, y: LINE_HEIGHT, "font-weight": 600 }),
    svg("g", { transform: `translate(0 ${1.5 * LINE_HEIGHT})` }, [...copy.children]), legend);
  return new XMLSerializer().serializeToString(whole);
}

async function asPng(source) {
  const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(source)}` });
  await image.decode();
  const canvas = new OffscreenCanvas(PNG_SCALE * image.width, PNG_SCALE * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

function chartSavers(title, host, make) {
  const formats = { svg: (source) => new Blob([source], { type: "image/svg+xml" }), png: asPng };
  const buttons = Object.entries(formats).map(([suffix, blobOf]) => {
    const onclick = async () => host.querySelector("svg") && download(title, suffix, await blobOf(standalone(title, host, make())));
    return html("button", { onclick, "aria-label": `Save as ${suffix.toUpperCase()}` }, suffix.toUpperCase());
  });
  return html("div", { class: "savers" }, buttons);
}
