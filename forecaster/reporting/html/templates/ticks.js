// Axis ticks at round values, as [coordinate, label] pairs. `maxTickCount` is an approximate upper bound.

const MONDAY_EPOCH_OFFSET_MS = 4 * DAY_MS;
const TIME_INTERVALS_MS = [
  ...[1, 10, 100],
  ...[1, 5, 15, 30, 60, 300, 900, 1800].map((seconds) => seconds * 1000),
  ...[1, 3, 6, 12, 24, 48, 168, 336].map((hours) => hours * 3_600_000),
];

function listMultiples(low, high, interval, offset = 0) {
  const first = Math.ceil((low - offset) / interval);
  const count = Math.floor((high - offset) / interval) - first + 1;
  return Array.from({ length: Math.max(count, 0) }, (_, index) => (first + index) * interval + offset);
}

function roundUpInterval(minInterval) {
  const power = 10 ** Math.floor(Math.log10(minInterval));
  return [1, 2, 5, 10].find((factor) => factor * power >= minInterval) * power;
}

function computeNumberTicks(low, high, maxTickCount, isInteger) {
  const interval = Math.max(roundUpInterval((high - low) / maxTickCount), isInteger ? 1 : 0);
  const maxMagnitude = Math.max(Math.abs(low), Math.abs(high), interval);
  const notation =
    maxMagnitude >= 1e15 || maxMagnitude < 1e-4 ? "scientific" : maxMagnitude >= 1e5 ? "compact" : "standard";
  const maximumSignificantDigits = Math.min(Math.ceil(Math.log10(maxMagnitude / interval)) + 1, 15);
  const format = new Intl.NumberFormat("en-US", { notation, maximumSignificantDigits });
  return listMultiples(low, high, interval).map((tick) => [tick, format.format(tick)]);
}

/** Ticks lie at round local times. The repeated hour of a clock change has one tick, and the skipped hour none. */
function computeTimeTicks(range, maxTickCount, step, timeAxis) {
  const [low, high] = range.map((coordinate) => timeAxis.toWallClock(coordinate));
  return computeWallClockTicks(low, Math.max(high, low + 1), maxTickCount, step).flatMap(([wallClock, label]) => {
    const coordinate = timeAxis.fromWallClock(wallClock);
    const isValid = timeAxis.toWallClock(coordinate) === wallClock && coordinate >= range[0] && coordinate <= range[1];
    return isValid ? [[coordinate, label]] : [];
  });
}

/** The tick interval is at least the data's `step`, so daily data gets no tick at noon. */
function computeWallClockTicks(low, high, maxTickCount, step) {
  const minInterval = Math.max((high - low) / maxTickCount, step);
  const formatTick = (timestampMs, from, to) => new Date(timestampMs).toISOString().slice(from, to).replace("T", " ");
  const interval = TIME_INTERVALS_MS.find((candidate) => candidate >= minInterval);
  if (interval) {
    const [from, to] = interval >= DAY_MS ? [0, 10] : interval >= 60_000 ? [5, 16] : [11, interval >= 1000 ? 19 : 23];
    return listMultiples(low, high, interval, MONDAY_EPOCH_OFFSET_MS).map((tick) => [tick, formatTick(tick, from, to)]);
  }
  const months =
    [1, 2, 3, 6, 12].find((candidate) => candidate * 30.5 * DAY_MS >= minInterval) ??
    12 * roundUpInterval(minInterval / (365 * DAY_MS));
  const getMonthIndex = (timestampMs) =>
    12 * new Date(timestampMs).getUTCFullYear() + new Date(timestampMs).getUTCMonth();
  return listMultiples(getMonthIndex(low) + 1, getMonthIndex(high), months).map((month) => {
    const tick = new Date(0).setUTCFullYear(Math.floor(month / 12), month % 12);
    return [tick, formatTick(tick, 0, months < 12 ? 7 : 4)];
  });
}
