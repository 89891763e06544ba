"""Converts time labels to the coordinates of a chart's x axis, and selects the time zone in which it is labelled."""

import re

import numpy as np
import pandas as pd

from forecaster.core.labels import UTC_OFFSET_SUFFIX_PATTERN, parse_time_labels
from forecaster.core.timeline import Timeline


def get_axis_zone(timeline: Timeline) -> str | None:
    """Return the IANA zone in which to display the times of `timeline`, or None to display them as labelled."""
    return timeline.zone if timeline.in_utc or timeline.shows_zone else None


def parse_coordinates(labels: pd.Series) -> np.ndarray:
    """Return step numbers or datetime64 for the categorical `labels`.

    A label with a UTC offset is converted to UTC, so that the repeated hour of a clock change has two coordinates.
    """
    times = parse_time_labels(labels, "UTC")
    return np.asarray(times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times)


def find_last_utc_offset(labels: pd.Series) -> str | None:
    """Return the UTC offset of the last of `labels`, such as "+01:00", or None if it has none."""
    match = re.search(UTC_OFFSET_SUFFIX_PATTERN, labels.iloc[-1]) if len(labels) else None
    return match[0] if match else None


def format_local_time(label: str, time_zone: str | None) -> str:
    """Return the time `label` as a wall-clock time in `time_zone`. Without a zone, `label` is unchanged."""
    return str(pd.to_datetime(label, utc=True).tz_convert(time_zone).tz_localize(None)) if time_zone else label
