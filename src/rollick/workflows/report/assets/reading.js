// Reading a chart's points by pointer, touch and keyboard, and choosing a range by dragging.

const NEAR_PIXELS = 20;
const LEAST_DRAG_PIXELS = 8;
const MOST_DETAILED_ROWS = 8;

// Each series' point that is nearest to a pixel, unless the series ends far from there.
function pointsNear({ series, px }, pixel) {
  return series.flatMap((one) => {
    const gaps = Array.from(one.x, (value) => Math.abs(px(value) - pixel));
    const gap = extent([gaps])[0];
    const covers = gap < NEAR_PIXELS || (px(one.x[0]) <= pixel && pixel <= px(one.x.at(-1)));
    const indices = [...gaps.keys()].filter((index) => one.x[index] === one.x[gaps.indexOf(gap)]);
    return covers ? indices.map((index) => ({ one, gap, index })) : [];
  });
}

// A point that lies at another x than the tip's heading says so.
function tipRow({ one, index }, x, yText, isLong) {
  const [low, high] = [one.low?.[index], one.high?.[index]];
  const details = [
    !isLong && Number.isFinite(low) && (low < high || !one.hasPeaks) && intervalText([low, high]),
    one.count && (!isLong || one.count[index] < one.total) && countOf(one.count[index], "run"),
    one.x[index] !== x && `at ${number(one.x[index])}`,
  ];
  const label = one.labels?.[index] ?? one.label;
  return html("div", {}, swatch(one.tint), html("b", {}, yText(one.y[index])), " ", label, " ", html("small", {}, details.filter(Boolean).join(" · ")));
}

// Listens on a chart's host, which outlasts its drawings. Returns the function to call with each new drawing.
function readable(host) {
  const cursor = svg("line", { class: "cursor" });
  const chosen = svg("rect", { class: "chosen" });
  const tip = html("div", { class: "tip", role: "status" });
  let [drawing, shownX, dragStart] = [null, null, null];
  const pixelOf = (event) => event.clientX - host.getBoundingClientRect().left;

  function hide() {
    shownX = null;
    cursor.remove();
    tip.remove();
  }

  function showAt(pixel) {
    const near = drawing ? pointsNear(drawing, pixel) : [];
    if (!near.length) return hide();
    const { picture, px, top, bottom, width, yText = number } = drawing;
    const nearest = near.reduce((best, other) => (other.gap < best.gap ? other : best));
    shownX = nearest.one.x[nearest.index];
    picture.append(fill(cursor, { x1: px(shownX), x2: px(shownX), y1: top, y2: bottom }, []));
    if (!tip.isConnected) host.append(tip);
    const points = pointsNear(drawing, px(shownX));
    const isLong = tip.classList.toggle("long", points.length > MOST_DETAILED_ROWS);
    refill(tip, html("small", {}, `at ${number(shownX)}`), points.map((point) => tipRow(point, shownX, yText, isLong)));
    const beside = pixel > width / 2 ? pixel - tip.offsetWidth - 14 : pixel + 14;
    tip.style.left = `${Math.max(0, Math.min(beside, width - tip.offsetWidth))}px`;
  }

  function onkeydown(event) {
    if (event.key === "Escape") return hide();
    const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!move || !drawing || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const isDrawn = (x) => drawing.left - 1 <= drawing.px(x) && drawing.px(x) <= drawing.right + 1;
    const xs = [...new Set(drawing.series.flatMap((one) => [...one.x]))].filter(isDrawn).sort((a, b) => a - b);
    const place = xs.includes(shownX) ? xs.indexOf(shownX) : move > 0 ? -1 : xs.length;
    if (xs.length) showAt(drawing.px(xs[Math.max(0, Math.min(place + move, xs.length - 1))]));
  }

  function onpointerdown(event) {
    showAt(pixelOf(event));
    if (event.pointerType === "touch" || event.button !== 0 || !drawing?.onZoom) return;
    dragStart = pixelOf(event);
    host.setPointerCapture(event.pointerId);
  }

  function onpointermove(event) {
    const pixel = pixelOf(event);
    showAt(pixel);
    if (dragStart === null) return;
    const { picture, top, bottom } = drawing;
    picture.append(fill(chosen, { x: Math.min(dragStart, pixel), width: Math.abs(pixel - dragStart), y: top, height: bottom - top }, []));
  }

  function onpointerup(event) {
    const ends = [dragStart ?? pixelOf(event), pixelOf(event)].sort((a, b) => a - b);
    dragStart = null;
    chosen.remove();
    if (ends[1] - ends[0] >= LEAST_DRAG_PIXELS) drawing.onZoom(ends.map((pixel) => +drawing.xAt(pixel).toPrecision(6)));
  }

  // A finger leaves as soon as it is lifted, which is when its tip is read.
  const onpointerleave = (event) => event.pointerType !== "touch" && hide();
  fill(host, { onkeydown, onpointerdown, onpointermove, onpointerup, onpointerleave, onpointercancel: hide, onblur: hide }, []);
  return (latest) => {
    drawing = latest;
    hide();
  };
}
