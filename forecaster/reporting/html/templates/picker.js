// The list of series, with search, filters and sorting.

const SORT_ORDERS = [
  ["size", "Largest", (series) => series.size],
  ["flags", "Needs a look", (series) => series.flagPriority],
  ["error", "Error", (series) => series.error],
  ["bias", "Bias", (series) => Math.abs(series.bias)],
  ["name", "Name", null],
];

function sortSeries(allSeries, order) {
  const getSortKey = SORT_ORDERS.find(([name]) => name === order)[2];
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  const getSortValue = (series) => (Number.isFinite(getSortKey(series)) ? getSortKey(series) : -1);
  return [...allSeries].sort(
    getSortKey ? (a, b) => getSortValue(b) - getSortValue(a) || b.size - a.size : (a, b) => compare(a.name, b.name),
  );
}

class SeriesPicker {
  static count = 0;

  /** `omittedNote` is the element that reports the series omitted from the page, or null if there are none. */
  constructor(data, allSeries, readRows, omittedNote, onSelect) {
    const idPrefix = `series-${SeriesPicker.count++}`;
    Object.assign(this, { data, allSeries, readRows, omittedNote, onSelect, idPrefix });
    const refresh = () => this.refreshList();
    const onkeydown = (event) => this.handleKeyDown(event);
    const createFilter = (name, field) => {
      const values = [...new Set(allSeries.map((series) => series[field]))];
      const select = setOptions(createElement("select", { onchange: refresh }), [
        ["", "All"],
        ...values.map((value) => [value, value]),
      ]);
      return { field, select, node: values.length > 1 && createLabel(name, select) };
    };
    this.searchInput = createElement("input", {
      type: "search",
      placeholder: "Part of a name",
      oninput: refresh,
      onkeydown,
    });
    this.filters = [createFilter("Level", "level"), createFilter("Target", "target")];
    this.orderSelect = setOptions(createElement("select", { onchange: () => this.refreshList(true) }), SORT_ORDERS);
    this.list = createElement("div", {
      class: "list",
      role: "listbox",
      tabindex: 0,
      "aria-label": "Series",
      onkeydown,
    });
    this.status = createElement("span", { class: "muted", role: "status" });
    this.searchNote = createElement("p", { class: "finding search-note", role: "status" });
    this.candidateSelect = setOptions(
      createElement("select", { class: "candidate-select", onchange: () => this.handleCandidateChange() }),
      (data.candidates ?? []).map((name) => [name, name]),
    );
    this.createOptions();
    const filters = this.filters.map(({ node }) => node);
    this.node = createElement(
      "div",
      { class: "picker" },
      createElement(
        "div",
        { class: "controls" },
        createLabel("Search", this.searchInput),
        filters,
        createLabel("Sort by", this.orderSelect),
        data.candidates && createLabel("Error and bias of", this.candidateSelect),
      ),
      this.searchNote,
      this.createRow({ class: "row heading", "aria-hidden": true }, "Series", "Size", data.metric, "Bias %"),
      this.list,
      createElement("p", { class: "muted" }, this.describeColumns()),
      createElement(
        "div",
        { class: "controls" },
        createDownloadButton("Download list", () => this.buildListTable()),
        this.status,
      ),
      omittedNote,
    );
  }

  describeColumns() {
    const { candidates, metric, sourceName } = this.data;
    return [
      `Size is the mean absolute ${candidates ? "actual value" : "forecast"} per step. `,
      `A lower ${metric} is better, and a bias closer to 0.`,
      sourceName && ` Both are those of the source run ${sourceName}.`,
    ];
  }

  handleCandidateChange() {
    for (const series of this.allSeries) {
      const scores = this.readRows("scores", series).find((row) => row.name === this.candidateSelect.value);
      Object.assign(series, { error: scores?.error ?? NaN, bias: scores?.bias ?? NaN });
    }
    this.createOptions();
    this.refreshList(true);
  }

  createOptions() {
    this.options = new Map(this.allSeries.map((series) => [series, this.createOption(series)]));
  }

  createRow(attributes, name, ...numbers) {
    const cells = numbers.map((text) => createElement("span", { class: "number" }, text));
    return createElement("div", attributes, createElement("span", {}, name), cells);
  }

  createOption(series) {
    const attributes = { class: "row", role: "option", id: `${this.idPrefix}-${series.index}`, "aria-selected": false };
    const flag =
      series.reasons && createElement("span", { class: "flag", role: "img", "aria-label": "Needs a look:" }, "! ");
    return this.createRow(
      { ...attributes, title: `${series.name}\n${series.reasons}`.trim(), onclick: () => this.selectSeries(series) },
      [flag, createElement("bdi", {}, series.name)],
      series.size < 100 && series.digits > DEFAULT_DIGITS ? formatNumber(series.size, 5) : formatCompact(series.size),
      series.error >= 0.1 && series.error < 100 ? series.error.toFixed(2) : formatCompact(series.error),
      formatSigned(Math.round(series.bias), formatPercent),
    );
  }

  /** Rebuilds the list. The first series is selected if `selectFirst` is set or the selection is filtered out. */
  refreshList(selectFirst = false) {
    const query = normalizeSearchText(this.searchInput.value);
    const matchesQuery = createSearchMatcher(query);
    const isMatch = (series) =>
      this.filters.every(({ field, select }) => !select.value || series[field] === select.value) &&
      matchesQuery((series.searchText ??= normalizeSearchText(`${series.name} ${series.description}`)));
    this.visibleSeries = sortSeries(this.allSeries.filter(isMatch), this.orderSelect.value);
    setChildren(
      this.list,
      this.visibleSeries.map((series) => this.options.get(series)),
    );
    const noMatchText = this.omittedNote ? "No series on this page matches." : "No series matches.";
    this.status.textContent = this.visibleSeries.length
      ? `${INTEGER_FORMAT.format(this.visibleSeries.length)} of ${formatCount(this.allSeries.length, "series")}`
      : noMatchText;
    const exactMatches = query ? this.visibleSeries.filter((series) => normalizeSearchText(series.id) === query) : [];
    const exactMatch = exactMatches.find((series) => series.id === this.searchInput.value) ?? exactMatches[0];
    this.searchNote.textContent = this.describeOmittedMatches(query);
    if (this.visibleSeries.length)
      this.selectSeries(
        exactMatch ??
          (selectFirst || !this.visibleSeries.includes(this.selectedSeries)
            ? this.visibleSeries[0]
            : this.selectedSeries),
      );
  }

  /** Returns a warning if the normalized `query` names or matches a series that the page omits; otherwise "". */
  describeOmittedMatches(query) {
    const name = this.searchInput.value.trim();
    if (!query || !this.omittedNote || this.allSeries.some((series) => series.id === name)) return "";
    const { omittedIds } = this.data;
    if (!omittedIds) return `No series on this page has the exact name "${name}". It may be among those left out.`;
    this.omittedSearchTexts ??= omittedIds.map(normalizeSearchText);
    const exactId = omittedIds.includes(name) ? name : omittedIds[this.omittedSearchTexts.indexOf(query)];
    if (exactId !== undefined) return `"${exactId}" exists, but is left out of this page.`;
    const matchCount = this.omittedSearchTexts.filter(createSearchMatcher(query)).length;
    return matchCount ? `Matches left out of this page: ${formatCount(matchCount, "series")}.` : "";
  }

  /** Searches for a series that the page does not hold, so that the list says why it is not shown. */
  searchMissingSeries(id) {
    this.searchInput.value = id;
    this.searchNote.textContent = this.describeOmittedMatches(normalizeSearchText(id)) || `There is no series "${id}".`;
  }

  /** Clears the search and the filters, and selects `series`. */
  revealSeries(series, order = this.orderSelect.value) {
    for (const control of [this.searchInput, ...this.filters.map(({ select }) => select)]) control.value = "";
    this.orderSelect.value = order;
    this.selectSeries(series);
    this.refreshList();
  }

  selectSeries(series) {
    const [option, list] = [this.options.get(series), this.list];
    this.options.get(this.selectedSeries)?.setAttribute("aria-selected", false);
    option.setAttribute("aria-selected", true);
    list.setAttribute("aria-activedescendant", option.id);
    // Only the list scrolls, and never the page.
    const bottom = option.offsetTop + option.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, bottom), option.offsetTop);
    if (series !== this.selectedSeries) this.onSelect((this.selectedSeries = series));
  }

  handleKeyDown(event) {
    const listKeyOffsets = event.target === this.list ? { Home: -Infinity, End: Infinity } : {};
    const offset = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, ...listKeyOffsets }[event.key];
    if (!offset || !this.visibleSeries.length) return;
    event.preventDefault();
    const index = this.visibleSeries.indexOf(this.selectedSeries) + offset;
    this.selectSeries(this.visibleSeries[clamp(index, 0, this.visibleSeries.length - 1)]);
  }

  buildListTable() {
    const { candidates, metric, sourceName } = this.data;
    const owner = candidates ? this.candidateSelect.value : sourceName;
    const suffix = owner ? ` of ${owner}` : "";
    const fields = ["id", "target", "level", "size", "error", "bias", "reasons"];
    const header = ["series", "target", "level", "size", metric + suffix, `bias %${suffix}`, "needs a look"];
    const rows = this.visibleSeries.map((series) => fields.map((field) => series[field]));
    const totalSteps = new Set(
      this.allSeries.flatMap((series) => this.readRows("totals", series).map((row) => row.steps)),
    );
    const appendColumn = (heading, getCell) => {
      header.push(heading);
      rows.forEach((cells, index) => cells.push(getCell(this.visibleSeries[index])));
    };
    for (const steps of totalSteps) {
      const getTotal = (series) => this.readRows("totals", series).find((row) => row.steps === steps)?.forecast;
      appendColumn(`total of ${formatCount(steps, "step")}`, getTotal);
    }
    if (this.data.tables.alerts) appendColumn("alerts", (series) => this.readRows("alerts", series).length);
    return ["series", header, rows];
  }
}
