// Selects the rows of a series to display, and converts them to chart marks and to a table.

const MAX_SUBDAILY_SPAN_DAYS = 14;
const GAP_STEPS = 5;
const LATEST_STEP = "latest";

/**
 * Filters by `origin` or by the number `step`. Otherwise each time keeps one forecast: its latest one if `step` is
 * `LATEST_STEP`, and by default the one that `select_whole_forecasts` in builders.py selects.
 */
function selectForecastRows(scored, step, origin) {
  if (origin) return scored.filter((row) => row.origin === origin);
  if (step && step !== LATEST_STEP) return scored.filter((row) => row.step === Number(step));
  return [...Map.groupBy(scored, (row) => row.split).values()].flatMap((splitRows) => {
    const [firstStep, lastStep] = computeExtent([splitRows.map((row) => row.step)]);
    return [...Map.groupBy(sortByTime(splitRows), (row) => row.x).values()].map((rows, timeIndex) => {
      const preferredStep = firstStep + (step ? 0 : timeIndex % (lastStep - firstStep + 1));
      const getDistance = (row) => Math.abs(row.step - preferredStep);
      return rows.sort((a, b) => getDistance(a) - getDistance(b) || b.step - a.step)[0];
    });
  });
}

function sortByTime(rows) {
  return rows.toSorted((a, b) => a.x - b.x);
}

/** Merges the history with the actual values of the scored rows, in time order. The history takes precedence. */
function mergeActualRows(history, scored) {
  const byTime = new Map([...scored, ...history].map(({ time, x, actual }) => [x, { time, x, actual }]));
  return sortByTime([...byTime.values()]);
}

function computeMedianStep(rows) {
  const steps = Float64Array.from(rows.slice(1), (row, index) => row.x - rows[index].x).sort();
  return steps[steps.length >> 1] ?? Infinity;
}

/**
 * Returns a function that inserts an empty row into each gap of some rows, so that no line crosses a time without a
 * value. A gap skips one of the series' times, or spans more than `GAP_STEPS` steps.
 */
function createLineBreaker(actual, forecastRows) {
  const times = Float64Array.from(new Set([...actual, ...forecastRows].map((row) => row.x))).sort();
  const indexByTime = new Map(Array.from(times, (x, index) => [x, index]));
  const [stepDuration] = computeExtent([
    forecastRows.map((row) => (row.x - parseTimeCoordinate(row.origin)) / row.step),
    [computeMedianStep(actual)],
  ]);
  const isGap = (previous, row) =>
    indexByTime.get(row.x) - indexByTime.get(previous.x) > 1 || row.x - previous.x > GAP_STEPS * stepDuration;
  return (rows) => rows.flatMap((row, index) => (index && isGap(rows[index - 1], row) ? [{ x: row.x }, row] : [row]));
}

/** `tables` has the selected rows of each table that a line names, and the series' `alerts`. */
function buildMarks(lineSettings, actualColor, actual, tables, insertLineBreaks) {
  const buildMark = (kind, label, color, rows, yColumn) => ({
    kind,
    label,
    color,
    x: rows.map((row) => row.x),
    y: rows.map((row) => row[yColumn]),
  });
  const [bands, lines] = [[], []];
  for (const line of lineSettings) {
    const rows = insertLineBreaks(
      sortByTime(tables[line.table].filter((row) => !line.split || row.split === line.split)),
    );
    if (!rows.length) continue;
    const notes = rows.map((row) => `, step ${row.step}`);
    lines.push({ ...buildMark("line", line.name, line.color, rows, line.point), notes });
    if (line.low) {
      const yUpper = rows.map((row) => row[line.high]);
      bands.push({ ...buildMark("band", line.interval, line.color, rows, line.low), yUpper });
    }
  }
  const actualByTime = new Map(actual.map((row) => [row.x, row.actual]));
  const alerts = tables.alerts
    .map((alert) => ({ ...alert, actual: actualByTime.get(alert.x) }))
    .filter((alert) => Number.isFinite(alert.actual));
  return [
    buildMark("line", "actual", actualColor, insertLineBreaks(actual), "actual"),
    ...lines,
    ...bands,
    { ...buildMark("dots", "alert", "red", alerts, "actual"), notes: alerts.map((alert) => `, ${alert.kind}`) },
  ];
}

/** Returns the initial lower x bound: a few horizons back, but at most `MAX_SUBDAILY_SPAN_DAYS` for sub-daily data. */
function computeInitialStart(actual, horizon, isDated, hasForecast) {
  const start = actual.at(-Math.max(4 * horizon, hasForecast ? 90 : 400))?.x ?? -Infinity;
  return isDated && computeMedianStep(actual) < DAY_MS - 60 * MINUTE_MS
    ? Math.max(start, actual.at(-1).x - MAX_SUBDAILY_SPAN_DAYS * DAY_MS)
    : start;
}

/** Returns the header, and the rows whose time is in the visible range. */
function buildVisibleTable(data, series, actual, tables, isInView) {
  const forecasts = [...tables.scored, ...tables.future.map((row) => ({ ...row, split: "future" }))];
  const scoredTimes = new Set(tables.scored.map((row) => row.x));
  const alertsByTime = Map.groupBy(tables.alerts, (alert) => alert.x);
  const rows = sortByTime([...actual.filter((row) => !scoredTimes.has(row.x)), ...forecasts])
    .filter((row) => isInView(row.x))
    .map((row) => ({
      ...row,
      alerts: alertsByTime
        .get(row.x)
        ?.map((alert) => alert.kind)
        .join(" "),
    }));
  const keyColumns = [...(data.lines[0].split ? ["split"] : []), "origin", "time", "step", "actual"];
  const columns = [
    ...keyColumns.map((name) => [name, name]),
    ...data.headings,
    ...(data.tables.alerts ? [["alerts", "alerts"]] : []),
  ];
  return [
    ["series", "target", ...columns.map(([, heading]) => heading)],
    rows.map((row) => [series.id, series.target, ...columns.map(([name]) => row[name])]),
  ];
}
