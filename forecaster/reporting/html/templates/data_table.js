// A table from data_table.py, with search, sorting and a download of the matching rows.

const MAX_DATA_TABLE_ROWS = 200;

class DataTable {
  /** If `linksToSeries` is set, the cells of the `series` column select that series in the page's explorer. */
  constructor(node, linksToSeries) {
    const { title, columns, displayedColumns, digits } = JSON.parse(node.querySelector("script").textContent);
    Object.assign(this, { title, displayedColumns, digits, linksToSeries });
    this.columns = new Map(columns.map(([name, column]) => [name, decodeColumn(column)]));
    this.textColumns = columns.filter(([, column]) => column.labels).map(([name]) => name);
    this.orderedIndices = [...this.columns.values().next().value.keys()];
    this.searchInput = createElement("input", { type: "search", oninput: () => this.renderRows() });
    this.body = createElement("div");
    this.status = createElement("span", { class: "muted", role: "status" });
    const downloadButton = createDownloadButton(`Download ${title.toLowerCase()}`, () => [
      title.toLowerCase(),
      [...this.columns.keys()],
      this.matchingIndices.map((index) => Array.from(this.columns.values(), (values) => values[index])),
    ]);
    const searchLabel = createLabel(`Filter ${title.toLowerCase()}`, this.searchInput);
    node.prepend(createElement("div", { class: "controls" }, searchLabel, downloadButton, this.status), this.body);
    this.renderRows();
  }

  /** Numbers are sorted descending and texts ascending. Sorting by the same column again reverses the order. */
  sortByColumn(name) {
    const values = this.columns.get(name);
    const isText = this.textColumns.includes(name);
    this.direction = this.sortColumn === name ? -this.direction : isText ? 1 : -1;
    this.sortColumn = name;
    const compareValues = isText ? new Intl.Collator(undefined, { numeric: true }).compare : (a, b) => a - b;
    this.orderedIndices.sort(
      (a, b) =>
        Number.isNaN(values[a]) - Number.isNaN(values[b]) || this.direction * compareValues(values[a], values[b]),
    );
    this.renderRows();
    this.body.querySelectorAll("th button")[this.displayedColumns.indexOf(name)].focus();
  }

  findMatchingIndices() {
    if (!this.searchInput.value) return this.orderedIndices;
    this.searchTexts ??= Array.from(this.orderedIndices, (_, index) =>
      normalizeSearchText(this.textColumns.map((name) => this.columns.get(name)[index]).join(" ")),
    );
    const matchesQuery = createSearchMatcher(this.searchInput.value);
    return this.orderedIndices.filter((index) => matchesQuery(this.searchTexts[index]));
  }

  createCell(name, index) {
    const cell = this.columns.get(name)[index];
    const text = createElement("bdi", {}, formatTableCell(cell, this.digits));
    if (name !== "series" || !cell || !this.linksToSeries) return text;
    return createElement("a", { href: formatSeriesFragment(cell, this.columns.get("target")?.[index]) }, text);
  }

  renderRows() {
    const { displayedColumns } = this;
    const indices = (this.matchingIndices = this.findMatchingIndices());
    const header = displayedColumns.map((name) => {
      const arrow = name === this.sortColumn ? (this.direction > 0 ? " ↑" : " ↓") : "";
      return createElement(
        "button",
        { type: "button", title: "Sort", onclick: () => this.sortByColumn(name) },
        name + arrow,
      );
    });
    const rows = indices
      .slice(0, MAX_DATA_TABLE_ROWS)
      .map((index) => displayedColumns.map((name) => this.createCell(name, index)));
    const table = createTable(
      this.title,
      header,
      rows,
      (column) => !this.textColumns.includes(displayedColumns[column]),
    );
    setChildren(this.body, table);
    const countText = formatCount(indices.length, "row");
    this.status.textContent =
      rows.length < indices.length ? `The first ${rows.length} of ${countText}. The download has them all.` : countText;
  }
}
