// The effects of covariates, holidays and cycles on the future forecast of one series.

/** Returns each input with its effect at every step, sorted by descending maximum absolute effect. */
function summarizeEffects(effects, futureRows) {
  const inputs = new Map();
  for (const { kind, input, usual, time, effect } of effects) {
    const key = `${kind} ${input}`;
    if (!inputs.has(key)) inputs.set(key, { kind, input, usual, byTime: new Map() });
    inputs.get(key).byTime.set(time, effect);
  }
  const noiseThreshold = 1e-6 * Math.max(...computeExtent([futureRows.map((row) => row.forecast)]).map(Math.abs));
  const summaries = [...inputs.values()].map((inputEffects, index) => {
    const values = futureRows
      .map((row) => inputEffects.byTime.get(row.time) ?? 0)
      .map((value) => (Math.abs(value) > noiseThreshold ? value : 0));
    const [low, high] = computeExtent([values]);
    return { ...inputEffects, index, values, low, high, mean: computeMean(values), maxAbsolute: Math.max(-low, high) };
  });
  return summaries.sort((a, b) => b.maxAbsolute - a.maxAbsolute);
}

function computeMean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function createEffectsTable(data, inputs, futureRows, getColor, digits) {
  const largestEffect = inputs[0].maxAbsolute || 1;
  // Round to four significant digits of the largest effect, since further digits are noise.
  const roundingUnit = 10 ** (Math.floor(Math.log10(largestEffect)) - 3);
  const formatEffect = (value) => formatSigned(Math.round(value / roundingUnit) * roundingUnit);
  const rows = inputs.map((summary) => {
    const [from, to] = [Math.min(summary.low, 0), Math.max(summary.high, 0)].map(
      (value) => 50 + (50 * value) / largestEffect,
    );
    const color = getColorStyle(getColor(summary));
    const description = createElement(
      "span",
      { class: "muted" },
      String(data.effectDescriptions[summary.kind]).replace("{usual}", () => summary.usual),
    );
    const bar = createElement("i", { style: `left: ${from}%; width: ${to - from}%; ${color}` });
    return [
      [createElement("i", { class: "swatch", style: color }), createElement("bdi", {}, summary.input), description],
      createElement("div", { class: "bar signed" }, bar),
      ...[summary.mean, summary.low, summary.high].map(formatEffect),
    ];
  });
  const forecast = computeMean(futureRows.map((row) => row.forecast));
  const remainder = inputs.reduce((remaining, summary) => remaining - summary.mean, forecast);
  rows.push(["Level, trend and the rest", "", formatNumber(remainder, digits), "", ""]);
  rows.push([
    createElement("strong", {}, "Forecast"),
    "",
    createElement("strong", {}, formatNumber(forecast, digits)),
    "",
    "",
  ]);
  return createTable("Effects", ["Effect per step", "", "Average", "Lowest", "Highest"], rows, (column) => column > 1);
}

class EffectsPanel {
  constructor(data) {
    this.data = data;
    this.chart = new InteractiveChart("Effects over the future steps");
    this.body = createElement("div");
    const children = [
      createElement("h4", {}, "Why this forecast"),
      this.body,
      this.chart.node,
      document.querySelector("#effects"),
    ];
    this.node = createElement("div", { class: "effects" }, children);
  }

  showEffects(effects, futureRows, { scale, timeAxis, digits }) {
    this.node.hidden = !this.data.tables.effects || !futureRows.length;
    this.chart.node.hidden = !effects.length || futureRows.length < 2;
    if (!effects.length) {
      const text =
        "This series has no effect that can be distinguished from 0, or is not among the largest, which are explained.";
      return setChildren(this.body, createElement("p", { class: "muted" }, text));
    }
    const [inputs, { palette }] = [summarizeEffects(effects, futureRows), this.data.colors];
    const getColor = (summary) => palette[summary.index % palette.length];
    setChildren(this.body, createEffectsTable(this.data, inputs, futureRows, getColor, digits));
    const x = futureRows.map((row) => row.x);
    const marks = inputs
      .slice(0, palette.length)
      .map((summary) => ({ kind: "line", label: summary.input, color: getColor(summary), x, y: summary.values }));
    this.chart.setChart({ marks, scale, timeAxis });
  }
}
