// Downloads rows as a CSV file. Spreadsheet formulas are escaped by the same rule as in storage.py.

const FORMULA_PATTERN = /^'*[=+\-@\t\r]/;
const NUMBER_PATTERN = /^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$/;

function formatCsvCell(value) {
  if (typeof value !== "string") return Number.isFinite(value) ? String(value) : "";
  const text = FORMULA_PATTERN.test(value) && !NUMBER_PATTERN.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** `getTable` returns the file's name without a suffix, the header and the rows. */
function createDownloadButton(text, getTable) {
  return createButton(text, text, () => downloadCsv(...getTable()));
}

function downloadCsv(name, header, rows) {
  // The byte order mark tells Excel that the text is UTF-8.
  const text = "\ufeff" + [header, ...rows].map((cells) => cells.map(formatCsvCell).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  const stem = name
    .replace(/[^\p{L}\p{N}]+/gu, "-")
    .slice(0, 60)
    .replace(/^-|-$/g, "");
  createElement("a", { href, download: `${stem || "rows"}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
