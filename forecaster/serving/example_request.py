"""Builds an example request with the served run's own columns, for the API description."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.panel import Panel
from forecaster.errors import ForecasterError
from forecaster.serving.request_parsing import parse_request_document
from forecaster.workflows.load import Forecaster

MAX_EXAMPLE_SERIES = 30
"""A hierarchy needs a row for every series. With more series, the example would be too long to read."""


def build_example_request(model: Forecaster) -> dict[str, Any]:
    """Return the most instructive body for POST /predict that `model` answers, which is found by trying each."""
    for request in _iter_requests(model.run.panel, model.run.experiment):
        with suppress(ForecasterError):
            model.compute_prediction(**parse_request_document(request))
            return request
    return {}


def format_earlier_origin(panel: Panel, experiment: Experiment) -> str:
    """Return an origin from which a run can forecast although it has no values of its future covariates yet."""
    return panel.format_time(0, max(panel.observed_lengths[0] - 1 - experiment.max_lead, 0))


def _iter_requests(panel: Panel, experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Yield requests from the most to the least instructive. New rows repeat each series' latest values."""
    is_current = get_bottom_level_mask(panel) & (panel.observed_lengths > 0) & ~np.isin(panel.ids, panel.closed_ids)
    series_indices = np.flatnonzero(is_current)[: MAX_EXAMPLE_SERIES if experiment.hierarchy else 1]
    future_columns = list(experiment.covariates.future)
    data_columns = [*panel.target_names, *panel.covariates, *panel.static]
    if len(experiment.time or []) == 1:
        request = {"data": [_build_row(panel, experiment, series, 1, data_columns) for series in series_indices]}
        if future_columns:
            request["future"] = [
                _build_row(panel, experiment, series, lead, future_columns)
                for series in series_indices
                for lead in range(2, experiment.max_lead + 2)
            ]
        yield request
    yield {"horizon": experiment.horizon}
    yield {"origin": format_earlier_origin(panel, experiment)}


def _build_row(panel: Panel, experiment: Experiment, series: int, lead: int, columns: list[str]) -> dict[str, Any]:
    """Return the row `lead` steps after the end of `series`, with the latest value of each of `columns`."""
    row_count = int(panel.observed_lengths[series])
    row: dict[str, Any] = {name: panel.format_time(series, row_count - 1 + lead) for name in experiment.time or []}
    row |= {name: values[series] for name, values in panel.keys.items()}
    rows = slice(panel.offsets[series], panel.offsets[series] + row_count)
    history = {name: values[series : series + 1] for name, values in panel.static.items()}
    history |= {name: values[rows] for name, values in panel.covariates.items()}
    history |= dict(zip(panel.target_names, panel.targets[rows].T, strict=True))
    for name in columns:
        if name in history and len(values := history[name][np.isfinite(history[name])]):
            row[name] = panel.categories[name][int(values[-1])] if name in panel.categories else float(values[-1])
    return row
