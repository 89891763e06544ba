"""The config sections for reading data, covariates, splitting, backtesting, plots and tuning."""

import codecs
import datetime
import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from forecaster.config.fields import (
    Integer,
    NameList,
    Section,
    define_setting,
    make_choice_validator,
    make_list_validator,
    make_validation_error,
    make_validator,
)
from forecaster.config.metrics import RANKING_METRICS
from forecaster.config.training import MAX_STEPS
from forecaster.errors import truncate_text

CycleName = Literal["year", "month", "week", "day", "hour"]
StepLabelName = Literal["start", "end"]
DirectionName = Literal["increasing", "decreasing"]
DateOrderName = Literal["ymd", "dmy", "mdy"]
WindowName = Literal["expanding", "sliding"]
Cycle = Annotated[
    CycleName, make_choice_validator(CycleName, yearly="year", monthly="month", weekly="week", daily="day")
]
if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Annotated[Literal[RANKING_METRICS], make_choice_validator(Literal[RANKING_METRICS])]


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
        b"0000".decode(name, "ignore")
    except LookupError, ValueError:
        raise ValueError(f'is "{name}", which is not a text encoding. Try utf-8 or cp1252.') from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _parse_separator(value: object) -> str:
    text = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";"}.get(str(value).lower(), str(value))
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError(f'is "{truncate_text(value)}". Give one character, such as ";", or tab.')
    return text


def _parse_split_extent(value: object) -> int | float | str:
    """Parse a fraction (float), a step count (int) or a start time (str)."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str) and re.fullmatch(r"\d{1,2}(\.\d+)? ?%|0?\.\d+", value):
        value = float(value.rstrip(" %")) / (100 if "%" in value else 1)
    if isinstance(value, str):
        return value
    if value is not True and isinstance(value, int | float):
        if 0 < value < 1 or (isinstance(value, float) and value == 1):
            return value
        if 0 <= value <= 10**9 and value == int(value):
            return int(value)
    raise ValueError(f'is "{truncate_text(value)}". Give a fraction such as 0.15, a count of steps or a start date.')


def convert_path_to_string(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


SplitExtent = Annotated[int | float | str, PlainValidator(_parse_split_extent, json_schema_input_type=float | str)]


class Read(Section):
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = define_setting(
        None, "Such as utf-8 or cp1252."
    )
    separator: Annotated[str, make_validator(_parse_separator, str)] | None = define_setting(
        None, 'Such as ";" or tab.'
    )
    decimal: Literal[".", ","] | None = define_setting(None, "The decimal mark; the other one separates thousands.")
    header: Integer | None = define_setting(None, "The header's line number, from 1; 0 for none.", ge=0, le=10**7)
    sheet: str | None = define_setting(None, "The sheet of a workbook.")
    date_order: Annotated[DateOrderName, make_choice_validator(DateOrderName)] | None = define_setting(
        None, "Order of day, month and year."
    )
    date_format: str | None = define_setting(
        None, "A strptime format; or steps, years, excel, epoch_s, epoch_ms or epoch_us for numbers."
    )


class Issued(Section):
    dataset: Annotated[str, make_validator(convert_path_to_string, str)] = define_setting(
        ..., "Name the file with the time, any id columns, the time of issue and some future covariates."
    )
    at: str = define_setting(..., "Name its column that holds the time of issue.")


class Covariates(Section):
    past: NameList = define_setting([], "Columns known up to the origin.")
    future: NameList = define_setting([], "Columns known across the horizon.")
    issued: Issued | None = define_setting(
        None, "Vintages of future covariates. An origin sees the latest one issued by then."
    )
    static: NameList = define_setting([], "Columns with one value per series.")
    categorical: NameList = define_setting([], "Covariates to read as categories although they hold numbers.")
    calendar: Annotated[list[Cycle], make_list_validator(CycleName)] | None = define_setting(
        None, "Cycles given as a sine and a cosine. Default: none; auto picks its own."
    )
    holidays: str | None = define_setting(None, "A country code, such as US, or country and region, such as DE-BY.")
    events: Annotated[str, make_validator(convert_path_to_string, str)] | None = define_setting(
        None, "A table of name and start, and optionally end and the id columns."
    )
    monotonic: dict[str, Annotated[DirectionName, make_choice_validator(DirectionName)]] = define_setting(
        {}, "Whether the forecast is increasing or decreasing in a future covariate."
    )
    like_days: bool | None = define_setting(
        None,
        "Give windows the target on similar days of earlier years. Default: with holidays or a yearly calendar.",
    )
    step_label: Annotated[StepLabelName, make_choice_validator(StepLabelName)] | None = define_setting(
        None, "Whether a week's or month's date is its first or last day, for holidays and vintages. Default: inferred."
    )

    @property
    def columns(self) -> list[str]:
        return [*self.past, *self.future, *self.static]

    @model_validator(mode="after")
    def _validate_monotonic(self) -> Self:
        if names := [name for name in self.monotonic if name not in self.future]:
            remedy = "List it in covariates.future, or remove it."
            raise make_validation_error(
                (("monotonic",), f'has "{truncate_text(name)}", which is not a future covariate. {remedy}')
                for name in names
            )
        return self


class Split(Section):
    train: SplitExtent | None = define_setting(None, "A fraction, a count of steps or a start date. Default: the rest.")
    val: SplitExtent | None = define_setting(None, "Likewise; 0 for none. Default: about 15%.")
    test: SplitExtent | None = define_setting(None, "Likewise; 0 for none. Default: 15%.")
    stride: Integer | None = define_setting(None, "Steps between scored origins. Default: horizon.", ge=1, le=10**9)
    origin_at: str | None = define_setting(None, 'Score only origins at a time or weekday: "12:00", fri, "fri 12:00".')


class Backtest(Section):
    folds: Integer = define_setting(5, "Test periods, one after another.", ge=1, le=1000)
    size: Integer | None = define_setting(
        None, "Steps in each. Default: the test rows, divided equally.", ge=1, le=10**9
    )
    window: Annotated[WindowName, make_choice_validator(WindowName)] = define_setting(
        "expanding", "Whether old rows are dropped."
    )
    refit: bool = define_setting(True, "Train again for each fold.")


class Plots(Section):
    chained: Integer | None = define_setting(
        None, "Also plot a recursive forecast of this many steps from the first test origin.", ge=1, le=MAX_STEPS
    )


class Range(Section):
    low: float = Field(description="Give the minimum value.")
    high: float = Field(description="Give the maximum value.")
    log: bool = False
    integer: bool | None = None

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("needs low at most high, and above 0 on a log scale.")
        return self


def _parse_search_dimension(value: object) -> Range | list[Any]:
    if isinstance(value, list) and value:
        return value
    if isinstance(value, dict):
        has_integer_bounds = all(isinstance(value.get(bound), int) for bound in ("low", "high"))
        return Range.model_validate(value).copy_with_defaults(integer=has_integer_bounds)
    raise ValueError("must be a list of values, or a range such as {low: 1e-4, high: 1e-2, log: true}.")


class Tune(Section):
    trials: Integer | None = define_setting(
        None, "Maximum number of trials. Default: 20, without a time_limit.", ge=1, le=100_000
    )
    time_limit: float | None = define_setting(None, "Seconds after which no trial starts.", gt=0)
    metric: MetricName | None = define_setting(
        None, "The validation metric to lower. Default: rmsse for a mean, mase for a median."
    )
    prune: bool = define_setting(True, "Stop a trial whose loss is worse than the median.")
    parallel: Integer = define_setting(4, "Trials proposed at a time, and so the maximum concurrency.", ge=1, le=1000)
    space: dict[str, Annotated[Any, PlainValidator(_parse_search_dimension, json_schema_input_type=list | Range)]] = (
        define_setting({}, "Dotted paths, each with a list or {low, high, log}. Default: suits the model.")
    )
