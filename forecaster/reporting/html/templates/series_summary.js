// The texts and tables that describe the selected series: its heading, forecast, totals, scores and alerts.

const MAX_LISTED_ALERTS = 3;

function createSeriesHeading(series, data) {
  const description = [series.level && `Level: ${series.level}`, series.description].filter(Boolean).join(" · ");
  const owner = data.candidates ? data.candidates[0] : data.sourceName;
  const ownerNote = owner && ` Past errors are those of ${owner}.`;
  return [
    createElement("h3", {}, createElement("bdi", {}, series.name)),
    description && createElement("div", { class: "muted" }, description),
    series.reasons && createElement("p", { class: "finding" }, series.reasons, ownerNote),
  ];
}

function createForecastSummary(series, data, futureRows, totals) {
  const line = data.lines.find((candidate) => candidate.table === "future");
  if (!line) return null;
  if (!futureRows.length) return createElement("p", {}, "This series has no forecast past the end of the data.");
  const formatValue = (value) => formatNumber(value, series.digits);
  const createStrong = (value) => createElement("strong", {}, formatValue(value));
  const stepsText = futureRows.length > 1 ? formatCount(futureRows.length, "step") : "step";
  const createTotalLine = (row) =>
    createElement(
      "div",
      {},
      `Sum of the first ${formatCount(row.steps, "step")}: `,
      createStrong(row.forecast),
      line.low && ` (${line.interval}: ${formatValue(row[line.low])} to ${formatValue(row[line.high])})`,
    );
  return createElement(
    "div",
    {},
    futureRows.length > 1 ? `The next ${stepsText} average ` : "The next step is ",
    createStrong(series.forecast_mean),
    `, against ${formatValue(series.recent_mean)} in the last ${stepsText}.`,
    totals.map(createTotalLine),
  );
}

function createScoresTable(rows, metric) {
  const columns = [
    ["Scores of", (row) => createElement("bdi", {}, row.name)],
    metric !== "MAE" && metric !== "WAPE %" && [metric, (row) => formatNumber(row.error)],
    ["MAE", (row) => formatNumber(row.mae)],
    ["WAPE %", (row) => formatPercent(row.wape)],
    ["Bias %", (row) => formatSigned(row.bias, formatPercent)],
    rows.some((row) => row.coverage >= 0) && ["Coverage", (row) => formatPercent(100 * row.coverage)],
  ].filter(Boolean);
  const header = columns.map(([name]) => name);
  const cells = rows.map((row) => columns.map(([, formatCell]) => formatCell(row)));
  return rows.length && createTable("Scores of this series", header, cells, (column) => column > 0);
}

function createAlertList(alerts) {
  const omittedCount = alerts.length - MAX_LISTED_ALERTS;
  return [
    ...alerts.slice(0, MAX_LISTED_ALERTS).map((alert) => createElement("p", { class: "finding" }, alert.message)),
    omittedCount > 0 && createElement("p", { class: "muted" }, `It has ${formatCount(omittedCount, "more alert")}.`),
  ];
}
