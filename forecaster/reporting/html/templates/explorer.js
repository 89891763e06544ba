// Connects the series list to the detail view of one series: its chart, scores, rows and effects.

const MAX_LISTED_ROWS = 500;

class Explorer {
  /** `onSelect` is called with the URL fragment of each series that is selected after the initial one. */
  constructor(node, onSelect) {
    const data = (this.data = JSON.parse(node.querySelector("script").textContent));
    this.node = node;
    this.readRows = createTableReader(data.tables);
    this.allSeries = createRowReader(data.series)().map((series, index) => ({ ...series, index }));
    this.chart = new InteractiveChart("Actual values and forecasts", () => this.renderRows());
    this.effectsPanel = new EffectsPanel(data);
    // More lines than colors could not be told apart.
    this.hiddenLines = new Set(data.lines.slice(data.colors.palette.length));
    [this.heading, this.summary, this.rowsContainer] = Array.from({ length: 3 }, () => createElement("div"));
    this.details = createElement(
      "details",
      { ontoggle: () => this.renderRows() },
      createElement("summary", {}, "Rows shown"),
      this.rowsContainer,
    );
    const children = [
      this.heading,
      this.createControls(),
      this.createLineToggles(),
      createElement("div", { class: "main" }, this.chart.node),
      createElement("p", { class: "muted" }, `Drag across the chart to zoom. ${KEYBOARD_HELP}`),
      this.summary,
      node.querySelector(".terms"),
      this.details,
      this.effectsPanel.node,
    ];
    if (this.allSeries.length > 1 || node.querySelector(".omitted-note")) {
      const hasSeveralTargets = new Set(this.allSeries.map((series) => series.target)).size > 1;
      const omittedNote = node.querySelector(".omitted-note");
      this.picker = new SeriesPicker(data, this.allSeries, this.readRows, omittedNote, (series) => {
        if (this.series) onSelect(formatSeriesFragment(series.id, hasSeveralTargets && series.target));
        this.showSeries(series);
      });
    }
    node.prepend(
      createElement("div", { class: "panes" }, this.picker?.node, createElement("div", { class: "detail" }, children)),
    );
    // Targets differ in units, so the default selection is the largest series of the first target.
    const seriesBySize = sortSeries(this.allSeries, "size");
    const initialSeries =
      this.findSeries(parseSeriesFragment()) ??
      seriesBySize.find((series) => series.isRequested) ??
      seriesBySize.find((series) => series.target === this.allSeries[0].target);
    if (this.picker) this.picker.revealSeries(initialSeries);
    else this.showSeries(initialSeries);
  }

  findSeries({ id, target }) {
    return this.allSeries.find((series) => series.id === id && (!target || series.target === target));
  }

  /** Selects the series that a URL fragment names, or says that the page lacks it. */
  openSeries(selection) {
    const series = this.findSeries(selection);
    if (!series) this.picker?.searchMissingSeries(selection.id);
    else if (series !== this.series) this.picker.revealSeries(series);
  }

  createControls() {
    const { chart } = this;
    this.stepSelect = createElement("select", { onchange: () => this.handleFilterChange(this.originSelect) });
    this.originSelect = createElement("select", { onchange: () => this.handleFilterChange(this.stepSelect) });
    this.filterControls = [
      createLabel("Past forecasts: step", this.stepSelect),
      createLabel("Origin", this.originSelect),
    ];
    const zoomButtons = [
      createButton("+", "Zoom in", () => chart.zoomBy(0.5)),
      createButton("−", "Zoom out", () => chart.zoomBy(2)),
      createButton("‹", "Earlier", () => chart.panBy(-0.5)),
      createButton("›", "Later", () => chart.panBy(0.5)),
      createButton("All", "All times", () => chart.zoomTo(chart.fullRange)),
      createButton("Reset", "Reset zoom", () => chart.zoomTo(chart.initialRange)),
    ];
    return createElement(
      "div",
      { class: "controls" },
      this.filterControls,
      createElement("div", { class: "group" }, zoomButtons),
      createDownloadButton("Download rows", () => [this.series.name, ...this.getVisibleTable()]),
    );
  }

  /** Returns a checkbox for each compared forecast, or null if there are not several. */
  createLineToggles() {
    const { lines, candidates } = this.data;
    if (!(candidates?.length > 1)) return null;
    const summary = createElement("summary");
    const updateSummary = () =>
      setChildren(summary, `${lines.length - this.hiddenLines.size} of ${lines.length} forecasts are drawn`);
    const toggles = lines.map((line) => {
      const onchange = (event) => {
        this.hiddenLines[event.target.checked ? "delete" : "add"](line);
        updateSummary();
        this.renderChart();
      };
      const checkbox = createElement("input", { type: "checkbox", onchange });
      checkbox.checked = !this.hiddenLines.has(line);
      return createElement("label", {}, checkbox, createElement("bdi", {}, line.name));
    });
    updateSummary();
    return createElement("details", { class: "line-toggles" }, summary, toggles);
  }

  showSeries(series) {
    const { data, readRows } = this;
    this.series = series;
    this.scoredRows = readRows("scored", series);
    this.futureRows = readRows("future", series);
    this.alerts = readRows("alerts", series);
    this.actual = mergeActualRows(readRows("history", series), this.scoredRows);
    this.insertLineBreaks = createLineBreaker(this.actual, [...this.scoredRows, ...this.futureRows]);
    this.axisSettings = {
      scale: isStepLabel((this.actual[0] ?? this.futureRows[0])?.time) ? "integer" : "time",
      timeAxis: new TimeAxis(data.timeZone, [...this.actual, ...this.futureRows]),
      digits: series.digits,
    };
    this.updateFilterOptions();
    const { droppedCount } = this.scoredRows;
    const truncationNote = `Its ${formatCount(droppedCount, "earliest forecast value")} are scored, but left out of the page.`;
    setChildren(this.heading, createSeriesHeading(series, data));
    setChildren(
      this.summary,
      createForecastSummary(series, data, this.futureRows, readRows("totals", series)),
      createAlertList(this.alerts),
      createScoresTable(readRows("scores", series), data.metric),
      droppedCount && createElement("p", { class: "muted" }, truncationNote),
    );
    this.effectsPanel.showEffects(readRows("effects", series), this.futureRows, this.axisSettings);
    this.renderChart();
  }

  updateFilterOptions() {
    const getDistinctValues = (field) => [...new Set(this.scoredRows.map((row) => row[field]))];
    const steps = getDistinctValues("step").sort((a, b) => a - b);
    const origins = getDistinctValues("origin").map((label) => ({ label, x: parseTimeCoordinate(label) }));
    setOptions(this.stepSelect, [
      ["", steps.length > 1 ? `${steps[0]} to ${steps.at(-1)} ahead` : "All"],
      [LATEST_STEP, "Latest for each time"],
      ...steps.map((step) => [step, `${step} ahead`]),
    ]);
    const { timeAxis } = this.axisSettings;
    const originChoices = sortByTime(origins).map(({ label }) => [label, timeAxis.formatLabel(label)]);
    setOptions(this.originSelect, [["", "All"], ...originChoices.reverse()]);
    for (const control of this.filterControls) control.hidden = !this.scoredRows.length;
  }

  /** The step and origin filters are mutually exclusive. Selecting an origin pans to its forecast. */
  handleFilterChange(otherSelect) {
    otherSelect.value = "";
    this.renderChart();
    const [low, high] = computeExtent([this.tables.scored.map((row) => row.x)]);
    if (!this.originSelect.value || (this.chart.isInRange(low) && this.chart.isInRange(high))) return;
    const halfSpan = Math.max(high - low, (this.chart.range[1] - this.chart.range[0]) / 2);
    this.chart.zoomTo([(low + high) / 2 - halfSpan, (low + high) / 2 + halfSpan]);
  }

  /** The user's zoom is preserved, so that series can be compared over the same range. */
  renderChart() {
    const { data, chart, actual, axisSettings } = this;
    this.tables = {
      scored: selectForecastRows(this.scoredRows, this.stepSelect.value, this.originSelect.value),
      future: this.futureRows,
      alerts: this.alerts,
    };
    const lines = data.lines.filter((line) => !this.hiddenLines.has(line));
    const marks = buildMarks(lines, data.colors.actual, actual, this.tables, this.insertLineBreaks);
    const start = computeInitialStart(actual, data.steps, axisSettings.scale === "time", this.futureRows.length > 0);
    chart.setChart({ marks, ...axisSettings }, start, chart.isAtInitialRange ? null : chart.range);
  }

  getVisibleTable() {
    return buildVisibleTable(this.data, this.series, this.actual, this.tables, (coordinate) =>
      this.chart.isInRange(coordinate),
    );
  }

  renderRows() {
    if (!this.details.open) return;
    const [header, rows] = this.getVisibleTable();
    // The time comes first, since the first column stays visible while the table scrolls.
    const timeIndex = header.indexOf("time");
    const columns = [timeIndex, ...[...header.keys()].slice(2).filter((column) => column !== timeIndex)];
    const stepIndex = header.indexOf("step");
    const formatCell = (cell, column) =>
      column === timeIndex || column === timeIndex - 1
        ? this.axisSettings.timeAxis.formatLabel(cell)
        : formatTableCell(cell, this.series.digits);
    const latestRows = rows
      .slice(-MAX_LISTED_ROWS)
      .reverse()
      .map((cells) => columns.map((column) => formatCell(cells[column], column)));
    const displayedHeader = columns.map((column) => header[column]);
    const rowsTable = createTable("Rows shown", displayedHeader, latestRows, (index) => columns[index] >= stepIndex);
    rowsTable.classList.add("tall");
    const note = `The latest ${MAX_LISTED_ROWS} of ${formatCount(rows.length, "row")}. The download has them all.`;
    setChildren(
      this.rowsContainer,
      rowsTable,
      rows.length > MAX_LISTED_ROWS && createElement("p", { class: "muted" }, note),
    );
  }
}
