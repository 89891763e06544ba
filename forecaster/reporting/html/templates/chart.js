// A chart with zoom and a tooltip, controlled by mouse, touch or keyboard.

const KEYBOARD_HELP = "Arrow keys read values, plus and minus zoom, Page Up and Page Down move, and 0 resets.";
const MIN_DRAG_PX = 8;

class InteractiveChart {
  /** `onZoom` is called after every change of the x range. */
  constructor(name, onZoom = () => {}) {
    this.onZoom = onZoom;
    this.legend = createElement("div", { class: "legend" });
    this.axisLabels = [createElement("div", { class: "y-label" }), createElement("div", { class: "x-label" })];
    this.plotContent = createElement("div");
    this.cursor = createElement("div", { class: "cursor", hidden: "" });
    this.brush = createElement("div", { class: "brush", hidden: "" });
    this.tooltip = createElement("div", { class: "tooltip", role: "status" });
    const eventHandlers = {
      onkeydown: (event) => this.handleKeyDown(event),
      onpointerdown: (event) => this.handlePointerDown(event),
      onpointermove: (event) => this.handlePointerMove(event),
      onpointerup: (event) => this.handlePointerUp(event),
      onpointercancel: () => this.endDrag(),
      onpointerleave: (event) => event.pointerType === "mouse" && this.setCursor(null),
      onblur: () => this.setCursor(null),
      ondblclick: () => this.zoomTo(this.initialRange),
    };
    const attributes = { class: "plot", tabindex: 0, role: "application", "aria-label": `${name}. ${KEYBOARD_HELP}` };
    this.plot = createElement(
      "div",
      { ...attributes, ...eventHandlers },
      this.plotContent,
      this.brush,
      this.cursor,
      this.tooltip,
    );
    this.node = createElement(
      "div",
      { class: "chart" },
      this.legend,
      this.axisLabels[0],
      this.plot,
      this.axisLabels[1],
    );
    new ResizeObserver(() => this.chart && this.renderChart()).observe(this.plot);
  }

  /** `start` is the lower bound of the initial x range. `range`, if given, restores a previous zoom instead. */
  setChart(chart, start = -Infinity, range = null) {
    this.chart = chart;
    const coordinates = chart.marks.flatMap((mark) =>
      Array.from(mark.x).filter((_, index) => Number.isFinite(mark.y[index])),
    );
    this.coordinates = Float64Array.from(new Set(coordinates)).sort();
    const [low, high] = computeExtent([this.coordinates]);
    const margin = chart.marks[0]?.kind === "bars" ? 0.6 / this.coordinates.length : 0.015;
    const padRangeFrom = (from) =>
      chart.scale === "time" && from === high ? [from - DAY_MS, high + DAY_MS] : padRange([from, high], margin);
    [this.fullRange, this.initialRange] = [padRangeFrom(low), padRangeFrom(Math.max(start, low))];
    [this.axisLabels[0].textContent, this.axisLabels[1].textContent] = [chart.yLabel ?? "", this.getXAxisLabel()];
    this.zoomTo(range ?? this.initialRange);
  }

  getXAxisLabel() {
    const { scale, timeAxis, xLabel } = this.chart;
    return scale === "time" && timeAxis.name ? `${xLabel || "time"} (${timeAxis.name})` : (xLabel ?? "");
  }

  /** Sets the x range, clamped to the extent of the data. */
  zoomTo([low, high]) {
    const [first, last] = this.fullRange;
    const span = Math.min(Math.max(high - low, (2 * (last - first)) / this.coordinates.length), last - first);
    const start = clamp((low + high - span) / 2, first, last - span);
    this.isAtInitialRange = low === this.initialRange[0] && high === this.initialRange[1];
    this.range = [start, start + span];
    this.renderChart();
    this.onZoom();
  }

  /** Zooms around the cursor or, without a cursor, towards the latest values if they are visible. */
  zoomBy(factor) {
    const [low, high] = this.range;
    const center =
      this.cursorCoordinate ??
      (high >= this.coordinates.at(-1) && this.chart.scale === "time" ? high : (low + high) / 2);
    this.zoomTo([center + (low - center) * factor, center + (high - center) * factor]);
  }

  panBy(fraction) {
    this.zoomTo(this.range.map((edge) => edge + fraction * (this.range[1] - this.range[0])));
  }

  isInRange(coordinate) {
    return coordinate >= this.range[0] && coordinate <= this.range[1];
  }

  renderChart() {
    const [children, scaleY] = renderPlot(this.chart, this.range, this.plot.clientWidth, this.plot.clientHeight);
    this.scaleY = scaleY;
    setChildren(this.plotContent, ...children);
    const legendMarks = this.chart.marks.filter((mark) => mark.label && mark.x.some((x) => this.isInRange(x)));
    const marksByLabel = new Map(legendMarks.map((mark) => [mark.label, mark]));
    setChildren(
      this.legend,
      [...marksByLabel.values()].map((mark) =>
        createElement("span", {}, createSwatch(mark), createElement("bdi", {}, mark.label)),
      ),
    );
    this.setCursor(this.isInRange(this.cursorCoordinate ?? NaN) ? this.cursorCoordinate : null);
  }

  /** Shows the tooltip at an x coordinate. If a mark has several values there, the nearest to `yPercent` is used. */
  setCursor(coordinate, yPercent = 0) {
    this.cursorCoordinate = coordinate;
    this.cursor.hidden = coordinate === null;
    if (coordinate === null) return setChildren(this.tooltip);
    const { marks, scale, timeAxis, xLabel, yLabel, digits } = this.chart;
    const lines = marks.map((mark) => {
      const matchingIndices = [];
      mark.x.forEach((x, index) => x === coordinate && Number.isFinite(mark.y[index]) && matchingIndices.push(index));
      const [index] = matchingIndices.sort(
        (a, b) => Math.abs(this.scaleY(mark.y[a]) - yPercent) - Math.abs(this.scaleY(mark.y[b]) - yPercent),
      );
      if (index === undefined) return null;
      const value = [mark.y, mark.yUpper]
        .filter(Boolean)
        .map((values) => formatNumber(values[index], digits))
        .join(" to ");
      // A mark without a label continues the labelled mark of its color.
      const label = mark.label || marks.find((other) => other.color === mark.color).label || yLabel || "";
      const cells = [createElement("bdi", {}, label), " ", createElement("strong", {}, value), mark.notes?.[index]];
      return createElement("div", {}, createSwatch(mark), cells);
    });
    const linesByText = new Map(lines.filter(Boolean).map((line) => [line.textContent, line]));
    const heading =
      scale === "time"
        ? timeAxis.formatTime(coordinate)
        : `${xLabel ?? ""} ${scale === "integer" ? coordinate : formatNumber(coordinate, computeDigits(this.fullRange))}`;
    setChildren(this.tooltip, createElement("strong", {}, heading), [...linesByText.values()]);
    const [width, tooltipWidth] = [this.plot.clientWidth, this.tooltip.offsetWidth];
    const left = (width * (coordinate - this.range[0])) / (this.range[1] - this.range[0]);
    this.cursor.style.left = `${left}px`;
    const tooltipLeft = left > width / 2 ? left - tooltipWidth - 10 : left + 10;
    this.tooltip.style.setProperty("--left", `${Math.max(0, Math.min(tooltipLeft, width - tooltipWidth))}px`);
  }

  convertPixelToCoordinate(pixel) {
    return this.range[0] + (pixel / this.plot.clientWidth) * (this.range[1] - this.range[0]);
  }

  getPointerPixel(event) {
    return clamp(event.clientX - this.plot.getBoundingClientRect().left, 0, this.plot.clientWidth);
  }

  handlePointerDown(event) {
    if (event.button) return;
    this.plot.setPointerCapture(event.pointerId);
    this.dragStartPixel = this.getPointerPixel(event);
    this.handlePointerMove(event);
  }

  handlePointerMove(event) {
    const pixel = this.getPointerPixel(event);
    const pointerCoordinate = this.convertPixelToCoordinate(pixel);
    const visibleCoordinates = this.coordinates.filter((coordinate) => this.isInRange(coordinate));
    const nearest = visibleCoordinates.reduce(
      (best, coordinate) =>
        Math.abs(coordinate - pointerCoordinate) < Math.abs(best - pointerCoordinate) ? coordinate : best,
      visibleCoordinates[0],
    );
    this.setCursor(
      nearest ?? null,
      (100 * (event.clientY - this.plot.getBoundingClientRect().top)) / this.plot.clientHeight,
    );
    this.brush.hidden = !(Math.abs(pixel - this.dragStartPixel) >= MIN_DRAG_PX);
    this.brush.style.left = `${Math.min(pixel, this.dragStartPixel)}px`;
    this.brush.style.width = `${Math.abs(pixel - this.dragStartPixel)}px`;
  }

  handlePointerUp(event) {
    const dragPixels = [this.dragStartPixel, this.getPointerPixel(event)].sort((a, b) => a - b);
    if (!this.brush.hidden) this.zoomTo(dragPixels.map((pixel) => this.convertPixelToCoordinate(pixel)));
    this.endDrag();
  }

  endDrag() {
    this.dragStartPixel = undefined;
    this.brush.hidden = true;
  }

  /** Moves the cursor by `offset` data points, and pans to keep it visible. */
  moveCursor(offset) {
    const lastVisibleIndex = this.coordinates.findLastIndex((coordinate) => coordinate <= this.range[1]);
    const index =
      this.cursorCoordinate === null ? lastVisibleIndex : this.coordinates.indexOf(this.cursorCoordinate) + offset;
    const coordinate = this.coordinates[clamp(index, 0, this.coordinates.length - 1)];
    if (coordinate === undefined) return;
    const middle = (this.range[0] + this.range[1]) / 2;
    if (!this.isInRange(coordinate)) this.zoomTo(this.range.map((edge) => edge + coordinate - middle));
    this.setCursor(coordinate);
  }

  handleKeyDown(event) {
    const action = {
      ArrowLeft: () => this.moveCursor(-1),
      ArrowRight: () => this.moveCursor(1),
      "+": () => this.zoomBy(0.5),
      "=": () => this.zoomBy(0.5),
      "-": () => this.zoomBy(2),
      PageUp: () => this.panBy(-0.5),
      PageDown: () => this.panBy(0.5),
      0: () => this.zoomTo(this.initialRange),
      Escape: () => this.setCursor(null),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
