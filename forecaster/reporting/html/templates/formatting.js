// Formats numbers.

const DEFAULT_DIGITS = 4;
const MAX_DIGITS = 10;
const INTEGER_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const COMPACT_FORMAT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3, notation: "compact" });
const FORMATS_BY_DIGITS = [];

/** Formats `value` with `digits` significant digits. An integer part is never rounded. */
function formatNumber(value, digits = DEFAULT_DIGITS) {
  const magnitude = Math.abs(value);
  if (!Number.isFinite(value)) return "–";
  if (magnitude >= 1e12 || (magnitude && magnitude < 1e-4)) return value.toExponential(digits - 1);
  FORMATS_BY_DIGITS[digits] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits });
  return (magnitude >= 10 ** (digits - 1) ? INTEGER_FORMAT : FORMATS_BY_DIGITS[digits]).format(value + 0);
}

/** Returns the significant digits at which values between `low` and `high` differ in their last three. */
function computeDigits([low, high]) {
  const digits = Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 3;
  return Number.isFinite(digits) ? clamp(digits, DEFAULT_DIGITS, MAX_DIGITS) : DEFAULT_DIGITS;
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function formatCompact(value) {
  const magnitude = Math.abs(value);
  return magnitude >= 1e15 || (magnitude && magnitude < 1e-3)
    ? value.toExponential(0)
    : magnitude >= 0
      ? COMPACT_FORMAT.format(value)
      : "–";
}

function formatSigned(value, format = formatNumber) {
  const text = format(value);
  return value > 0 && /[1-9]/.test(text) ? `+${text}` : text;
}

function formatPercent(value) {
  const magnitude = Math.abs(value);
  return magnitude >= 0
    ? `${magnitude < 1000 ? Number(value.toFixed(magnitude < 10 ? 1 : 0)) : formatCompact(value)}%`
    : "–";
}

function formatCount(count, noun) {
  return `${INTEGER_FORMAT.format(count)} ${noun}${count === 1 || noun.endsWith("s") ? "" : "s"}`;
}

function formatTableCell(cell, digits) {
  return typeof cell === "string" ? cell : Number.isFinite(cell) ? formatNumber(cell, digits) : "";
}
