"""HTTP responses: strict JSON that contains no server paths, or the run's report."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from fastapi import Response

from forecaster.errors import InputError
from forecaster.reporting.html.rendering import build_content_security_policy, render_page_preamble
from forecaster.runs.run import Run
from forecaster.workflows.load import Prediction

MAX_RESPONSE_ROWS = 1_000_000
RESPONSE_ROWS_SCHEMA = {"type": "array", "items": {"type": "object"}}
FORECAST_SCHEMA = {
    "type": "object",
    "properties": {
        "run": {"type": "string"},
        "forecast": RESPONSE_ROWS_SCHEMA,
        "totals": RESPONSE_ROWS_SCHEMA,
        "notices": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["run", "forecast", "notices"],
}
ERROR_SCHEMA = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def build_json_response(
    document: dict[str, Any], status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(document, allow_nan=False, default=str), status, headers, "application/json")


def build_error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return build_json_response({"error": message}, status, headers)


def build_forecast_response(prediction: Prediction, run: Run) -> Response:
    if len(prediction.table) > MAX_RESPONSE_ROWS:
        raise InputError(
            f"That forecast has more than {MAX_RESPONSE_ROWS:,} rows, the limit. Ask for fewer steps or series."
        )
    tables = {"forecast": prediction.table, "totals": prediction.totals}
    rows = {name: _to_json_records(table) for name, table in tables.items() if table is not None}
    return build_json_response(
        {"run": run.path.name, **rows, "notices": [sanitize_message(text, run) for text in prediction.notices]}
    )


def _to_json_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Convert `table` to one dictionary per row, with None for non-finite values."""
    names = list(table.columns)
    columns = [
        [None if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in cells.tolist()]
        for _, cells in table.items()
    ]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def sanitize_message(message: str, run: Run) -> str:
    """Adapt a CLI message for HTTP clients: absolute paths become file names, and "DataFrame" becomes "request"."""
    for path in (run.path, Path(run.experiment.dataset or ""), Path(run.record.source or "")):
        if path.is_absolute() and path.name:
            message = message.replace(str(path), path.name)
    return re.sub(r"\bDataFrame\b", "request", message)


def build_report_response(run: Run) -> Response:
    def open_without_symlinks(path: str, flags: int) -> int:
        return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0))

    # A symlink could expose any file on the server, and reading a named pipe would block forever.
    with suppress(OSError):
        if run.report_path.is_file() and not run.report_path.is_symlink():
            with open(run.report_path, "rb", opener=open_without_symlinks) as file:
                page = file.read()
            headers = {"Content-Security-Policy": _build_report_policy(page), "X-Content-Type-Options": "nosniff"}
            return Response(page, 200, headers, "text/html")
    return build_error_response(
        404, f"The run has no report of its own. Write one with: forecast report {run.path.name}"
    )


def _build_report_policy(page: bytes) -> str:
    """Return the Content-Security-Policy for `page`, which may come from an untrusted run.

    The page gets an opaque origin, fetches nothing, and runs only this package's scripts. A sandbox that allows
    scripts also allows a <meta> redirect, so a page with an additional <meta> tag gets no scripts. The second policy
    prevents the fetch of an external script that claims our hash.
    """
    preamble = render_page_preamble().encode()
    page = page.replace(b"\r\n", b"\n")
    allows_scripts = page.startswith(preamble) and b"<meta" not in page[len(preamble) :].lower()
    sandbox = f"sandbox{' allow-scripts allow-downloads' * allows_scripts}"
    return f"{sandbox}; {build_content_security_policy()}, script-src 'unsafe-inline'"
