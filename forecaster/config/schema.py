"""The `Experiment` schema, which holds every setting of a config. Unset settings are inferred from the data."""

import zoneinfo
from functools import cache
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from forecaster.config.bounds import BoundPair, BoundsSetting, find_bound_problems
from forecaster.config.capabilities import Capabilities
from forecaster.config.exclusions import Exclusion, TimeSetting
from forecaster.config.fields import (
    UNWRAP_SINGLE_ITEM,
    Integer,
    NameList,
    Section,
    define_setting,
    is_off,
    make_choice_validator,
    make_list_validator,
    make_validation_error,
    make_validator,
)
from forecaster.config.functions import FUNCTION_PREFIX
from forecaster.config.inventory import Inventory
from forecaster.config.metrics import METRICS, Objective, PointStatistic
from forecaster.config.options import FunctionOptions
from forecaster.config.registry import ModelOptions, get_capabilities, get_model_entry, list_nested_models
from forecaster.config.sections import Backtest, Covariates, Plots, Read, Split, Tune, convert_path_to_string
from forecaster.config.training import MAX_STEPS, MEDIAN_LOSSES, Callbacks, Scaling, Strategy, Training, Transform
from forecaster.errors import SettingKey, suggest_choice

MAX_SEED = 2**31 - 1
MAX_GROUPINGS = 32

COMPATIBLE_ROLE_PAIRS = {
    ("series", "covariates.static"),
    ("hierarchy", "covariates.static"),
    ("time", "covariates.future"),
}

AggregateName = Literal["mean", "sum", "last"]

AbsentName = Literal["zero", "missing"]

MergeName = Literal["upsert", "append", "replace_range"]


@cache
def _validate_timezone(name: str) -> str:
    zones_by_lowercase_name = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if name.lower() not in zones_by_lowercase_name:
        raise ValueError(
            f'is "{name}", which is not a time zone. {suggest_choice(name, sorted(zones_by_lowercase_name.values()))}'
        )
    return zones_by_lowercase_name[name.lower()]


def _parse_hierarchy(value: object) -> object:
    items = list(value) if isinstance(value, list | tuple) else [value]
    is_crossed = any(isinstance(item, list | tuple) for item in items)
    groups = [item if isinstance(item, list | tuple) else [item] for item in items]
    if len(groups) > MAX_GROUPINGS or any(not isinstance(name, str | int) for group in groups for name in group):
        raise ValueError(f"must list up to {MAX_GROUPINGS} columns, or lists of columns, as in [state, region].")
    return [list(map(str, group)) for group in groups] if is_crossed else list(map(str, items))


def _parse_time_columns(value: object) -> object:
    if is_off(value):
        return []
    return value if isinstance(value, list | tuple) else [value]


StepCounts = Annotated[
    list[Annotated[Integer, Field(ge=1, le=MAX_STEPS)]],
    Field(max_length=100),
    make_list_validator(int),
    AfterValidator(lambda steps: sorted({*steps})),
]
QuantileLevel = Annotated[float, Field(gt=0, lt=1)]


class Experiment(Section):
    name: str | None = define_setting(None, "Names the run. Default: the config's file name.")
    dataset: Annotated[str, make_validator(convert_path_to_string, str)] | None = define_setting(
        None, "The data file, directory or glob pattern, relative to the config."
    )
    target: Annotated[NameList, UNWRAP_SINGLE_ITEM] = define_setting(
        ..., "Name the column, or columns, to forecast.", min_length=1
    )
    time: Annotated[list[str] | None, make_validator(_parse_time_columns, str | list[str] | Literal[False])] = (
        define_setting(
            None, "The time column, several that hold its parts, or false for row numbers. Default: inferred."
        )
    )
    series: Annotated[NameList, UNWRAP_SINGLE_ITEM] = define_setting([], "The id column, or columns.")
    wide: bool | None = define_setting(
        None, "The times are the headers; `target` names the values, and `time` their year or date. Default: inferred."
    )
    frequency: str | None = define_setting(
        None, "Such as 15min, h, D, B, W, M, Q, Y or MON-WED-FRI. Default: inferred."
    )
    season: Integer | None = define_setting(None, "Steps per cycle. Default: from the frequency.", ge=1, le=10**6)
    cycles: StepCounts | None = define_setting(
        None, "Lengths, in steps, of the patterns that repeat. Default: inferred."
    )
    aggregate: Annotated[AggregateName, make_choice_validator(AggregateName, average="mean")] | None = define_setting(
        None, "Aggregates the rows of one step. Without it, duplicate rows are an error."
    )
    absent: Annotated[AbsentName, make_choice_validator(AbsentName, zeros="zero", **{"0": "zero"})] | None = (
        define_setting(None, "What a step with no row is. Default: inferred.")
    )
    min_coverage: float = define_setting(
        1.0, "The share of a step's readings, or of the cells in its sum, that must have a value.", ge=0, le=1
    )
    key: NameList = define_setting(
        [], "Columns that identify a row. Default without aggregate: the series and the time."
    )
    merge: Annotated[MergeName, make_choice_validator(MergeName)] | None = define_setting(
        None, "How overlapping exports are merged. Default: upsert with a key; otherwise only what loses no row."
    )
    accept: bool = define_setting(False, "Take the dataset's rows although they look like an error of the export.")
    as_of: TimeSetting | None = define_setting(
        None, "The last time that the data covers. Default: the latest in the file."
    )
    hierarchy: Annotated[list[str] | list[list[str]], make_validator(_parse_hierarchy, str | list[str | list[str]])] = (
        define_setting([], "Columns to sum the series by, coarsest first; or lists of columns, each one grouping.")
    )
    timezone: Annotated[str, AfterValidator(_validate_timezone)] | None = define_setting(
        None, "The zone of local times, and the clock of calendar features and holidays."
    )
    missing_values: NameList = define_setting([], "Values that mean missing, besides the built-in ones.")
    read: Read = define_setting(Read(), "Overrides of the detected file format.")
    covariates: Covariates = define_setting(Covariates(), "Inputs besides the target's past.")
    exclude: list[Exclusion] = define_setting([], "Time ranges that are neither learnt from nor scored.")
    censored: str | None = define_setting(None, "A true/false column; where true, the target is only a lower bound.")
    cumulative: bool | None = define_setting(None, "Whether the target is a running total. Default: inferred.")
    lifecycle: Annotated[str, make_validator(convert_path_to_string, str)] | None = define_setting(
        None, "A table of the id columns, and any of start, end and replaces."
    )
    n_steps: Integer | None = define_setting(
        None, "Steps the model looks back. Default: from the data.", ge=1, le=MAX_STEPS
    )
    horizon: Integer = define_setting(1, "Steps to forecast.", ge=1, le=MAX_STEPS)
    gap: Integer = define_setting(0, "Steps skipped between the origin and the first of them.", ge=0, le=MAX_STEPS)
    strategy: Strategy = define_setting("direct", "All steps at once, or one step fed back.")
    split: Split = define_setting(Split(), "Which rows train, validate and test.")
    scaling: Scaling = define_setting(
        "window", "Per series on its training rows, or per window (instance normalisation)."
    )
    transform: Transform | None = define_setting(None, "log suits values that grow by factors. Default: none.")
    non_negative: bool | None = define_setting(
        None, "Clip forecasts at 0. Default: unless the series has shown that it can be negative."
    )
    bounds: BoundsSetting | None = define_setting(
        None, "The minimum and maximum forecast, as numbers, future covariates or null; or such a pair by target."
    )
    point: Annotated[PointStatistic, make_choice_validator(PointStatistic, average="mean")] | None = define_setting(
        None, "What `forecast` holds. Default: mean; median if training.loss is mae or pinball."
    )
    totals: StepCounts = define_setting([], "Also forecast the sum of the first N steps, for each N, such as [4, 13].")
    inventory: Inventory | None = define_setting(None, "Defaults for the columns of a stock file.")
    model: ModelOptions = define_setting("auto", "A model's name, or {type: NAME, ...options}.", validate_default=True)
    training: Training = define_setting(Training(), "How a network learns.")
    callbacks: Callbacks = define_setting(Callbacks(), "What happens between epochs; false turns one off.")
    quantiles: Annotated[
        list[QuantileLevel],
        Field(max_length=99),
        make_list_validator(float),
        AfterValidator(lambda levels: sorted({*levels})),
    ] = define_setting([], "Levels to forecast besides the point, such as [0.1, 0.5, 0.9].")
    seed: Integer = define_setting(42, "Seeds the weights and the order of batches.", ge=0, le=MAX_SEED)
    plots: Plots = define_setting(Plots(), "Plots besides the three default ones.")
    backtest: Backtest = define_setting(Backtest(), "For `forecast backtest`.")
    tune: Tune = define_setting(Tune(), "For `forecast tune`.")

    @property
    def max_lead(self) -> int:
        """The number of steps from the origin to the last forecast step."""
        return self.gap + self.horizon

    @property
    def stride(self) -> int:
        """The number of steps between scored origins."""
        return self.split.stride or (1 if self.split.origin_at else self.horizon)

    @property
    def objective(self) -> Objective:
        return Objective(self.point or ("median" if self.training.loss in MEDIAN_LOSSES else "mean"))

    @property
    def needs_mean(self) -> bool:
        """Whether mean forecasts are required. Only means are additive over steps or series."""
        has_sums = self.totals or self.inventory or self.hierarchy or self.cumulative
        return bool(self.objective.point == "mean" or has_sums)

    @property
    def needs_calibration(self) -> bool:
        """Whether the distribution of the errors is required."""
        return bool(self.quantiles or self.inventory)

    @property
    def primary_cycle(self) -> int:
        """The cycle length for single-season models: `season`, unless `cycles` is non-empty and excludes it."""
        season = self.season or 1
        return self.cycles[0] if self.cycles and season not in self.cycles else season

    @property
    def groupings(self) -> list[list[str]]:
        """The key columns of each hierarchy level between the total and the bottom level."""
        groups = [[name] if isinstance(name, str) else name for name in self.hierarchy]
        is_nested = all(isinstance(name, str) for name in self.hierarchy)
        unique_columns = (dict.fromkeys(group) for group in (accumulate(groups) if is_nested else groups) if group)
        return list({frozenset(group): list(group) for group in unique_columns}.values())

    @property
    def has_custom_loss(self) -> bool:
        return (self.training.loss or "").startswith(FUNCTION_PREFIX)

    @property
    def function_names(self) -> list[str]:
        """The registered names of the Python objects that training requires."""
        build_functions = [
            model.function for model in list_nested_models(self.model) if isinstance(model, FunctionOptions)
        ]
        return [
            *build_functions,
            *([str(self.training.loss)] if self.has_custom_loss else []),
            *(self.callbacks.keras or []),
        ]

    @property
    def has_row_identity(self) -> bool:
        """Whether a new row can be matched to a stored one: by `key`, or by its series and time."""
        return bool(self.key or (self.time != [] and not self.aggregate))

    @property
    def key_columns(self) -> list[str]:
        """The id columns, followed by the other hierarchy columns."""
        return list(dict.fromkeys([*self.series, *(name for group in self.groupings for name in group)]))

    @property
    def flag_columns(self) -> list[str]:
        """The columns that describe the target's values. A panel holds them among its covariates."""
        return [self.censored] if self.censored else []

    @property
    def bound_pairs(self) -> list[BoundPair | None]:
        """The configured bounds of each target."""
        return [self.bounds.get(name) if isinstance(self.bounds, dict) else self.bounds for name in self.target]

    @property
    def bound_columns(self) -> list[str]:
        """The future covariates that `bounds` names."""
        return list(dict.fromkeys(end for pair in self.bound_pairs for end in pair or () if isinstance(end, str)))

    @property
    def is_baseline(self) -> bool:
        """Whether the model itself is a baseline. `capabilities.is_baseline` also holds if one of its members is."""
        return get_model_entry(self.model).capabilities.is_baseline

    @property
    def models_increments(self) -> bool:
        """Whether the model sees the increments of the targets. A baseline stays naive on a running total."""
        return bool(self.cumulative) and not self.is_baseline

    @property
    def capabilities(self) -> Capabilities:
        return get_capabilities(self.model)

    @property
    def column_roles(self) -> dict[str, list[str]]:
        """The column names in the config, by the dotted path of the setting that lists them."""
        roles = {"target": self.target, "series": self.series, "time": self.time or []}
        roles["hierarchy"] = self.key_columns[len(self.series) :]
        roles["censored"] = self.flag_columns
        return roles | {f"covariates.{kind}": getattr(self.covariates, kind) for kind in ("past", "future", "static")}

    def with_seed_offset(self, offset: int) -> Self:
        return self.copy_with_changes(seed=(self.seed + offset) % (MAX_SEED + 1))

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        problems = [*self._find_role_conflicts()]
        covariates = self.covariates
        if self.strategy == "recursive" and covariates.past:
            problems.append((("strategy",), "cannot be recursive: covariates.past is unknown after the origin."))
        if (self.plots.chained or 0) > self.horizon and covariates.past:
            problems.append(
                (("plots", "chained"), "is a recursive forecast, which covariates.past rules out. Remove one.")
            )
        if self.tune.metric and METRICS[self.tune.metric].needs_quantiles and not self.quantiles:
            problems.append(
                (("tune", "metric"), f"is {self.tune.metric}, which needs quantiles, such as [0.1, 0.5, 0.9].")
            )
        if self.training.loss == "pinball" and not self.quantiles:
            problems.append((("training", "loss"), "is pinball, which needs quantiles, such as [0.1, 0.5, 0.9]."))
        for key, is_set in [(("training", "loss"), self.has_custom_loss), (("callbacks",), self.callbacks.keras)]:
            if is_set and not get_model_entry(self.model).is_network:
                problems.append(
                    (key, f"is for Keras, and {self.model.type} is no single network. Choose one, as lstm.")
                )
        if self.totals and self.totals[-1] > self.horizon:
            problems.append((("totals",), f"has {self.totals[-1]}, past the horizon of {self.horizon}. Raise horizon."))
        if self.inventory and (step_count := self.inventory.protection_period) > self.horizon:
            problem = f"has lead_time plus review_period of {step_count} steps, past the horizon of {self.horizon}."
            problems.append((("inventory",), f"{problem} Set horizon to {step_count} or more."))
        if self.hierarchy and (not self.series or self.time == []):
            problems.append((("hierarchy",), "sums several series at each time. Name `series`, and a `time` column."))
        if self.merge == "upsert" and not self.has_row_identity:
            problems.append((("merge",), "is upsert, which needs `key`: the columns that identify a row."))
        if self.key and (self.wide or self.time == []):
            problems.append((("key",), "needs a long table with a time column. Remove it."))
        if self.wide and len(self.target) > 1:
            problems.append((("target",), "only names the values of a wide table. Give one name."))
        if self.wide and self.time == []:
            problems.append((("time",), "cannot be false in a wide table, whose headers are times. Leave it out."))
        if self.bounds:
            messages = find_bound_problems(self.bounds, self.target, covariates.future, bool(self.non_negative))
            problems += [(("bounds",), message) for message in messages]
        if self.cumulative and self.censored:
            problems.append((("censored",), "flags the sales of one step, not a running total. Give the increments."))
        if covariates.issued and not covariates.future:
            problems.append((("covariates", "issued"), "gives future covariates. Name them in covariates.future."))
        if covariates.issued and self.time == []:
            problems.append((("covariates", "issued"), "is matched to the rows by time. Name a `time` column."))
        for name in {*covariates.categorical} - {*covariates.columns}:
            problems.append((("covariates", "categorical"), f'has "{name}". List it as past, future or static too.'))
        fractions = [
            extent for extent in (self.split.train, self.split.val, self.split.test) if isinstance(extent, float)
        ]
        if sum(fractions) > 1 + 1e-9:
            problems.append((("split",), f"has fractions that add up to {sum(fractions):g}. Lower them to 1."))
        if problems:
            raise make_validation_error(problems)
        return self

    def _find_role_conflicts(self) -> list[tuple[SettingKey, str]]:
        role_by_column = dict[str, str]()
        problems = list[tuple[SettingKey, str]]()
        for role, names in self.column_roles.items():
            for name in names:
                previous_role = role_by_column.get(name.strip().casefold())
                if previous_role and (previous_role, role) not in COMPATIBLE_ROLE_PAIRS:
                    problems.append(
                        (tuple(role.split(".")), f'has "{name}", which is in {previous_role} already. Keep one.')
                    )
                role_by_column[name.strip().casefold()] = role
        return problems

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible settings that validate to an equal experiment."""
        settings = self.model_dump(mode="json", exclude_none=True)
        if self.time is not None:
            settings["time"] = self.time[0] if len(self.time) == 1 else self.time or False
        return settings
