"""Parses the ends of time ranges that come from outside the dataset."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.config.schema import Experiment
from forecaster.core.timeline import DAY, WEEK, Timeline
from forecaster.ingestion.base.raw_table import match_pattern
from forecaster.ingestion.timestamps.date_parser import TimeParser
from forecaster.ingestion.timestamps.grid_alignment import convert_to_grid_clock
from forecaster.ingestion.timestamps.time_format import TimeFormat, apply_calendar
from forecaster.ingestion.timestamps.types import UnreadableTime

PERIOD_PATTERN = r"[12]\d{3}(-0[1-9]|-1[0-2]|-?Q[1-4])?"
"""A year, month or quarter."""


def parse_time_spans(texts: pa.Array, timeline: Timeline, experiment: Experiment) -> np.ndarray:
    """Return the first and last tick of each of `texts`, shape [text, 2]. A date, month or year spans all of its time.

    Raises:
        UnreadableTime: If a text is no time, or is ambiguous.
    """
    spans = np.zeros((len(texts), 2), np.int64)
    has_time_of_day = match_pattern(texts, ".*:.*")
    is_period = match_pattern(texts, PERIOD_PATTERN) & (timeline.unit != "step")
    # A parser expects one format, and a table may mix dates with times.
    for mask in filter(np.any, (has_time_of_day, is_period, ~has_time_of_day & ~is_period)):
        parser = TimeParser(
            apply_calendar(TimeFormat(date_order=experiment.read.date_order), timeline), is_dataset=True
        )
        try:
            timestamps = parser.parse_texts(texts.filter(mask), "year")
        except UnreadableTime as error:
            raise replace(error, mask=np.isin(np.arange(len(mask)), np.flatnonzero(mask)[error.mask])) from None
        if timestamps.are_steps != (timeline.unit == "step"):
            raise UnreadableTime(mask, "not a date" if timestamps.are_steps else "not a step number")
        if mask is is_period:
            last_ticks = np.array([_find_period_end(text) for text in texts.filter(mask).to_pylist()])
        elif mask is has_time_of_day or timestamps.are_steps:
            last_ticks = timestamps.ticks
        else:
            last_ticks = timestamps.ticks + (WEEK if timestamps.unit == "week" else DAY) - 1
        spans[mask, 0] = convert_to_grid_clock(timeline, timestamps)
        spans[mask, 1] = convert_to_grid_clock(timeline, replace(timestamps, ticks=last_ticks))
    if experiment.covariates.step_label == "end" and timeline.unit == "time" and timeline.step_duration >= WEEK:
        # Positions are found as if the label were a step's first day.
        spans += timeline.step_duration - DAY
    return spans


def _find_period_end(text: str) -> int:
    return int(np.datetime64(pd.Period(text).end_time.date(), "us").astype(np.int64)) + DAY - 1
