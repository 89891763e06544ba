"""Preprocessing of a workbook's XML, for what calamine does not report: uncalculated formulas and outlying cells."""

import io
import re
import zipfile
from functools import cache

import numpy as np

from forecaster.ingestion.base.limits import check_byte_count

UNCALCULATED = "=(a formula with no value)"
CELL_BYTES = 32
"""Calamine holds this much for every cell of the rectangle around a sheet's values, even an empty one."""
MAX_OUTLYING_CELLS = 10
"""More cells than this, far from the rest, are data and not accidental input."""
MIN_OUTLIER_GAP = 1000
"""No table has so many empty columns or rows inside it."""

CELL_TAG = rb"<(?:\w+:)?c\s(?=[^>]*?\br=[\"']%s[\"'])[^>]*(?<!/)>"
CELL_REFERENCE = re.compile(CELL_TAG % rb"([A-Z]{1,3})(\d{1,9})")
FORMULA = re.compile(
    rb"<(?P<prefix>(?:\w+:)?)c\s(?P<attributes>[^>]*)(?<!/)>\s*<(?P=prefix)f\b[^>]*(?:/>|>[^<]*</(?P=prefix)f>)\s*"
    rb"(?:<(?P=prefix)v\s*/>|<(?P=prefix)v>(?P<value>[^<]*)</(?P=prefix)v>)?\s*</(?P=prefix)c>"
)
# OpenDocument has no cell references, but counts of empty cells. This is a row's last value, after a thousand or more.
ODS_OUTLYING_CELL = re.compile(
    rb'<table:table-cell\b(?![^>]*value)[^>]*columns-repeated="\d{4,}"[^>]*/>'
    rb"<table:table-cell\b(?=[^>]*value)[^>]*(?:/>|>(?:<text:p>[^<]*</text:p>)*</table:table-cell>)"
    rb"(?=(?:<table:table-cell\b(?![^>]*value)[^>]*/>)*</table:table-row>)"
)


def prepare_workbook(content: bytes, name: str) -> bytes:
    """Return the workbook uncompressed, without outlying cells, and with `UNCALCULATED` in valueless formulas."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_byte_count(name, sum(member.file_size for member in archive.infolist()))
        parts = {part: archive.read(part) for part in archive.namelist()}
    is_stale = b'fullCalcOnLoad="1"' in parts.get("xl/workbook.xml", b"")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for part, xml in parts.items():
            if b"sheetData>" in xml:
                xml = _remove_outlying_cells(_mark_uncalculated_formulas(xml, is_stale), name)
            elif part == "content.xml" and len(ODS_OUTLYING_CELL.findall(xml)) <= MAX_OUTLYING_CELLS:
                xml = ODS_OUTLYING_CELL.sub(b"<table:table-cell/>", xml)
            copy.writestr(part, xml)
    return buffer.getvalue()


def _mark_uncalculated_formulas(xml: bytes, is_stale: bool) -> bytes:
    if not re.search(rb"[<:]f[\s>]", xml):
        return xml
    # Some writers store 0 for every formula, and ask Excel to calculate on opening.
    are_placeholders = is_stale and all(cell["value"] == b"0" for cell in FORMULA.finditer(xml))

    def mark_cell(cell: re.Match[bytes]) -> bytes:
        if not are_placeholders and (cell["value"] or b't="str"' in cell["attributes"]):
            return cell[0]
        attributes = re.sub(rb"\bt=(\"\w*\"|'\w*')", b"", cell["attributes"])
        template = rb'<\g<prefix>c %s t="str"><\g<prefix>v>%s</\g<prefix>v></\g<prefix>c>'
        return cell.expand(template) % (attributes, UNCALCULATED.encode())

    return FORMULA.sub(mark_cell, xml)


def _remove_outlying_cells(xml: bytes, name: str) -> bytes:
    if not (references := CELL_REFERENCE.findall(xml)):
        return xml
    columns = np.array([_parse_column_letters(letters) for letters, _ in references])
    rows = np.array([int(row) for _, row in references])
    is_below = _find_outliers(rows)
    # Several cells in one row may be data, however far down.
    is_outlier = _find_outliers(columns) | (is_below & (len(set(rows[is_below])) == is_below.sum()))
    last_row, last_column = (int(indices[~is_outlier].max(initial=0)) for indices in (rows, columns))
    check_byte_count(name, last_row * last_column * CELL_BYTES)
    if not is_outlier.any():
        return xml
    outliers = b"|".join(b"".join(references[index]) for index in np.flatnonzero(is_outlier))
    return re.sub(CELL_TAG % (b"(?:%s)" % outliers) + rb"(?s:.*?)</(?:\w+:)?c>", b"", xml)


@cache
def _parse_column_letters(letters: bytes) -> int:
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(reversed(letters)))


def _find_outliers(indices: np.ndarray) -> np.ndarray:
    """Return a mask of the last few `indices` that are more than `MIN_OUTLIER_GAP` beyond the others."""
    last = np.sort(indices)[-MAX_OUTLYING_CELLS - 1 :]
    return np.asarray(indices > last[:-1][np.diff(last) > MIN_OUTLIER_GAP].min(initial=last[-1]))
