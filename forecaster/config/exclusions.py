"""The config section for a time range that is left out."""

import datetime
from typing import Annotated

from forecaster.config.fields import NameList, Section, define_setting, make_validator


def format_time_setting(value: object) -> object:
    """Return a time that YAML may have typed as its text."""
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)


TimeSetting = Annotated[str, make_validator(format_time_setting, str | int)]


class Exclusion(Section):
    start: TimeSetting = define_setting(..., "Give the first time to leave out.")
    end: TimeSetting = define_setting(..., "Give the last time to leave out.")
    series: NameList = define_setting([], "The series ids. Default: all.")
