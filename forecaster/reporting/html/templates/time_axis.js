// Converts between time labels, x coordinates and local times.
// A coordinate is a step number, or milliseconds since 1970: in UTC if the label has a UTC offset.

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
const UTC_OFFSET_PATTERN = /([+-])(\d\d):(\d\d)$/;

function isStepLabel(label) {
  return /^-?\d+$/.test(label);
}

/** Returns the UTC offset at the end of `text` in milliseconds, or null if there is none. */
function parseUtcOffset(text) {
  const [, sign, hours, minutes] = UTC_OFFSET_PATTERN.exec(text) ?? [];
  return sign ? Number(`${sign}1`) * (60 * hours + Number(minutes)) * MINUTE_MS : null;
}

function formatUtcOffset(offsetMs) {
  return `UTC${offsetMs < 0 ? "-" : "+"}${new Date(Math.abs(offsetMs)).toISOString().slice(11, 16)}`;
}

function parseTimeCoordinate(label) {
  if (isStepLabel(label)) return Number(label);
  const [date, time = "00:00"] = label.replace(UTC_OFFSET_PATTERN, "").split(" ");
  return Date.parse(`${date}T${time}Z`) - parseUtcOffset(label);
}

/** Returns a function from a coordinate to its UTC offset in the IANA `timeZone`, or null if the browser lacks it. */
function createZoneOffsetLookup(timeZone) {
  try {
    const format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
    return (coordinate) => parseUtcOffset(format.format(coordinate)) ?? 0;
  } catch {
    return null;
  }
}

class TimeAxis {
  /**
   * `timeZone` is an IANA name, a UTC offset such as "+01:00", or null. Without one, times are displayed as in the
   * `time` labels of `rows`, which are in time order.
   */
  constructor(timeZone, rows = []) {
    const fixedOffset = parseUtcOffset(timeZone ?? "");
    const getZoneOffset = timeZone && fixedOffset === null ? createZoneOffsetLookup(timeZone) : null;
    const offsetChanges = rows
      .map((row) => ({ x: row.x, offset: parseUtcOffset(row.time) }))
      .filter(({ offset }, index, all) => offset !== null && offset !== all[index - 1]?.offset);
    const offsets = fixedOffset === null ? offsetChanges : [{ x: -Infinity, offset: fixedOffset }];
    this.zoneName = getZoneOffset ? timeZone : "";
    this.name = this.zoneName || [...new Set(offsets.map(({ offset }) => formatUtcOffset(offset)))].join(", ");
    this.getOffset =
      getZoneOffset ?? ((coordinate) => (offsets.findLast(({ x }) => x <= coordinate) ?? offsets[0])?.offset ?? 0);
  }

  toWallClock(coordinate) {
    return coordinate + this.getOffset(coordinate);
  }

  fromWallClock(wallClock) {
    return wallClock - this.getOffset(wallClock - this.getOffset(wallClock));
  }

  /** Returns the local date and time, with the UTC offset that tells the repeated hour of a clock change apart. */
  formatLocalTime(coordinate) {
    const text = new Date(this.toWallClock(coordinate)).toISOString().replace("T", " ");
    if (!this.name) return text.replace(/( 00:00)?(:00)?(\.000)?Z$/, "");
    return `${text.replace(/(:00)?(\.000)?Z$/, "")} ${formatUtcOffset(this.getOffset(coordinate))}`;
  }

  /** Like `formatLocalTime`, with the weekday and the name of the zone. */
  formatTime(coordinate) {
    const weekday = new Date(this.toWallClock(coordinate)).toUTCString().slice(0, 3);
    return `${weekday} ${this.formatLocalTime(coordinate)} ${this.zoneName}`.trim();
  }

  formatLabel(label) {
    return this.name && label ? this.formatLocalTime(parseTimeCoordinate(label)) : label;
  }
}
