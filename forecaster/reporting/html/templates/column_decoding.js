// Decodes the columns that column_encoding.py encodes.

const TYPED_ARRAYS = { u1: Uint8Array, i2: Int16Array, f4: Float32Array, f8: Float64Array };

function decodeArray({ type, bytes }) {
  const binaryText = atob(bytes);
  const byteArray = new Uint8Array(binaryText.length);
  for (let index = 0; index < binaryText.length; index++) byteArray[index] = binaryText.charCodeAt(index);
  return new TYPED_ARRAYS[type](byteArray.buffer);
}

function decodeColumn(column) {
  const values = decodeArray(column);
  return column.labels ? Array.from(values, (code) => column.labels[code] ?? "") : values;
}

/** Returns a function that reads `count` rows from index `start` as objects; by default, all rows. */
function createRowReader(encodedColumns) {
  const columns = Object.entries(encodedColumns).map(([name, column]) => [name, decodeArray(column), column.labels]);
  return (start = 0, count = columns[0][1].length) =>
    Array.from({ length: count }, (_, offset) => {
      const row = {};
      for (const [name, values, labels] of columns) {
        const value = values[start + offset];
        row[name] = labels ? (labels[value] ?? "") : value;
      }
      return row;
    });
}

/** Returns a function that reads one series' rows of a table. The result's `droppedCount` counts the truncated rows. */
function createTableReader(tables) {
  const readers = new Map(
    Object.entries(tables).map(([name, { spans, columns }]) => [
      name,
      [createRowReader(spans)(), createRowReader(columns)],
    ]),
  );
  return (name, series) => {
    if (!readers.has(name)) return [];
    const [spans, readRows] = readers.get(name);
    const { start, count, droppedCount } = spans[series.index];
    const rows = readRows(start, count);
    for (const row of rows) if (row.time) row.x = parseTimeCoordinate(row.time);
    return Object.assign(rows, { droppedCount });
  };
}
