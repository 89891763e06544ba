"""The model registry. Entries refer to their code by import path, so validating a config imports no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, reduce
from importlib.metadata import entry_points
from operator import or_
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, SerializeAsAny, WithJsonSchema

from forecaster.config import options
from forecaster.config.capabilities import (
    BASELINE_CAPABILITIES,
    DIRECT_MULTISTEP_CAPABILITIES,
    FAST_REFIT_CAPABILITIES,
    MEAN_AND_MEDIAN,
    NETWORK_CAPABILITIES,
    WINDOW_REGRESSION_CAPABILITIES,
    Capabilities,
)
from forecaster.config.fields import Integer, Section, define_setting, make_validation_error, normalize_key
from forecaster.config.functions import register_object
from forecaster.config.options import NetworkOptions, Options
from forecaster.config.training import MAX_STEPS, Scaling, Strategy, Training, Transform
from forecaster.errors import InputError, describe_user_code_error, suggest_choice

ENTRY_POINT_GROUP = "forecaster.models"


@dataclass(frozen=True)
class Entry:
    """The registry entry of a model. Code is referenced as "module:function"."""

    name: str
    summary: str
    builder: str
    """For a network, a function from (inputs, options) to features; otherwise a `Model` class."""
    options: type[Options] = NetworkOptions
    capabilities: Capabilities = NETWORK_CAPABILITIES
    planner: str | None = "forecaster.models.defaults:plan_network"
    """The function that derives unset settings from the data."""
    space: Mapping[str, list[Any]] = field(default_factory=dict)
    """The default search space of `tune`, in addition to the dimensions that `capabilities` implies."""
    revision: int = 1
    """Incremented when the format or meaning of the model's saved state changes."""

    @property
    def is_network(self) -> bool:
        return issubclass(self.options, NetworkOptions)

    def load_builder(self) -> Any:
        return resolve_name(self.builder)


FUNCTION_ENTRY = Entry(
    "function", "A build function, from Python.", "forecaster.config.functions:build", options.FunctionOptions
)
"""The entry for a user-defined build function. It is not listed, since a config file cannot provide one."""


def _parse_model_options(value: Any) -> Options:
    if isinstance(value, Options):
        return value
    settings = {normalize_key(key): item for key, item in value.items()} if isinstance(value, dict) else {"type": value}
    if settings.get("type") is None:
        raise make_validation_error([(("type",), "is missing. Name a model; `forecast models` lists them.")])
    if hasattr(settings["type"], "weights"):
        raise make_validation_error(
            [((), "is a Keras model. Give a function that makes its layers: build(inputs, options).")]
        )
    if callable(settings["type"]):
        settings |= {"type": FUNCTION_ENTRY.name, "function": register_object(settings["type"])}
    if settings["type"] == FUNCTION_ENTRY.name:
        return FUNCTION_ENTRY.options.model_validate(settings)
    name = normalize_key(settings["type"])
    key = ("type",) if isinstance(value, dict) else ()
    entries, load_errors = _load_installed_models()
    if name in load_errors:
        raise make_validation_error([(key, f"is {name}, but {load_errors[name]}")])
    if name not in entries:
        plugin_errors = "".join(
            f" Also, {message}" for other_name, message in load_errors.items() if other_name not in entries
        )
        raise make_validation_error(
            [(key, f'cannot be "{settings["type"]}". {suggest_choice(name, entries)}{plugin_errors}')]
        )
    return entries[name].options.model_validate(settings | {"type": name})


ModelOptions = Annotated[
    SerializeAsAny[Options], PlainValidator(_parse_model_options), WithJsonSchema({"$comment": "model"})
]


class Member(Section):
    """A member of an ensemble, and the settings in which it differs from the experiment."""

    model: ModelOptions = define_setting(..., "Name the member's model.")
    n_steps: Integer | None = define_setting(None, "Its own n_steps.", ge=1, le=MAX_STEPS)
    scaling: Scaling | None = define_setting(None, "Its own scaling.")
    transform: Transform | None = define_setting(None, "Its own transform.")
    strategy: Strategy | None = define_setting(None, "Its own strategy.")
    training: Training | None = define_setting(None, "Its own training section.")

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        is_full = isinstance(value, Member) or (isinstance(value, dict) and "model" in map(normalize_key, value))
        return value if is_full else {"model": value}


class Members(Options):
    members: list[Member] = define_setting(
        ["linear", "mlp"],
        "Models, or sections with `model` and their own n_steps, scaling, transform, strategy or training.",
        min_length=1,
        max_length=32,
        validate_default=True,
    )
    seeds: Integer = define_setting(1, "Copies of each network, each with another seed.", ge=1, le=32)
    weights: Literal["validation", "equal"] = define_setting("validation", "How the members are weighted.")

    def get_submodels(self) -> list[Options]:
        return [member.model for member in self.members]

    def resolve_paths(self, base_directory: Path) -> Self:
        return self.copy_with_changes(
            members=[
                member.copy_with_changes(model=member.model.resolve_paths(base_directory)) for member in self.members
            ]
        )


def _define_network(
    name: str, summary: str, builder_path: str, options_class: type[Options], **entry_fields: Any
) -> Entry:
    return Entry(name, summary, f"forecaster.neural.architectures.{builder_path}:build", options_class, **entry_fields)


def _define_model(
    name: str, summary: str, builder_path: str, options_class: type[Options] = Options, **entry_fields: Any
) -> Entry:
    planner = entry_fields.pop("planner", None)
    entry_fields = {
        "capabilities": Capabilities(),
        "planner": planner and f"forecaster.models.{planner}",
    } | entry_fields
    return Entry(name, summary, f"forecaster.models.{builder_path}", options_class, **entry_fields)


# A model without options is tuned by trying similar models.
SIMPLE_MODEL_SPACE = {"model": ["naive", "seasonal_naive", "drift", "mean", "theta"]}
SCALING_SPACE = {"scaling": ["window", "standard"]}

BUILT_IN_MODELS = {
    entry.name: entry
    for entry in [
        _define_model(
            "auto",
            "Chooses, trains and weights a few models.",
            "ensembles.auto:build_auto",
            options.Auto,
            capabilities=NETWORK_CAPABILITIES
            | Capabilities(refits_on_validation=True, adjusts_targets=True, has_members=True),
            planner="ensembles.auto:plan_auto",
            space=SCALING_SPACE,
        ),
        _define_model(
            "naive", "The last value.", "baselines:Naive", capabilities=BASELINE_CAPABILITIES, space=SIMPLE_MODEL_SPACE
        ),
        _define_model(
            "seasonal_naive",
            "The value one season earlier.",
            "baselines:SeasonalNaive",
            capabilities=BASELINE_CAPABILITIES,
            space=SIMPLE_MODEL_SPACE,
        ),
        _define_model(
            "drift",
            "The line through the first and last values.",
            "baselines:Drift",
            capabilities=BASELINE_CAPABILITIES,
            space=SIMPLE_MODEL_SPACE,
        ),
        _define_model(
            "mean",
            "The mean of all earlier values.",
            "baselines:Mean",
            capabilities=BASELINE_CAPABILITIES,
            space=SIMPLE_MODEL_SPACE,
        ),
        _define_model(
            "ets",
            "Exponential smoothing, per series.",
            "statistical.ets:Ets",
            options.Ets,
            capabilities=FAST_REFIT_CAPABILITIES,
            space={
                "model.trend": ["none", "linear", "damped"],
                "model.seasonal": ["none", "additive", "multiplicative"],
            },
        ),
        _define_model(
            "ses",
            "Simple exponential smoothing, per series.",
            "statistical.smoothing:Ses",
            options.Smoothing,
            space={"model.alpha": [0.02, 0.05, 0.1, 0.2, 0.4, 0.8]},
        ),
        _define_model(
            "croston",
            "For intermittent demand: smooths how much and how often.",
            "statistical.smoothing:Croston",
            options.Croston,
            space={"model.method": ["sba", "tsb"], "model.alpha": [0.02, 0.05, 0.1, 0.2]},
        ),
        _define_model(
            "theta",
            "The Theta method, per series.",
            "statistical.theta:Theta",
            capabilities=FAST_REFIT_CAPABILITIES,
            space=SIMPLE_MODEL_SPACE,
        ),
        _define_model(
            "arima",
            "Seasonal ARIMA, per series.",
            "statistical.arima:Arima",
            options.Arima,
            capabilities=FAST_REFIT_CAPABILITIES,
            space={"model.order": [[0, 1, 1], [1, 1, 1], [2, 1, 2], [2, 0, 0], [1, 0, 1]]},
        ),
        _define_model(
            "regression",
            "Trend, cycles, holidays and covariates, and the recent errors.",
            "regression.direct_multistep:DirectMultistep",
            options.Regression,
            capabilities=DIRECT_MULTISTEP_CAPABILITIES | FAST_REFIT_CAPABILITIES,
            planner="regression.direct_multistep:plan_direct_multistep",
            space={"transform": ["none", "log"], "model.curves": [True, False]},
        ),
        _define_model(
            "lightgbm",
            "Boosted trees on inputs that are aligned to each step.",
            "regression.gradient_boosting:GradientBoosting",
            options.Boosted,
            capabilities=DIRECT_MULTISTEP_CAPABILITIES | Capabilities(has_native_quantiles=True),
            planner="regression.direct_multistep:plan_direct_multistep",
            space={"model.leaves": [7, 15, 31, 63], "model.trees": [50, 150, 400], "model.curves": [False, True]},
        ),
        _define_model(
            "boosted_mlp",
            "The mean of boosted trees and a small perceptron on those inputs.",
            "regression.boosted_mlp:BoostedMlp",
            options.BoostedMlp,
            capabilities=DIRECT_MULTISTEP_CAPABILITIES | Capabilities(has_native_quantiles=True),
            planner="regression.direct_multistep:plan_direct_multistep",
            space={"model.leaves": [15, 31, 63], "model.steps": [300, 1000, 2000], "model.curves": [False, True]},
        ),
        _define_model(
            "linear",
            "Ridge regression on the window.",
            "regression.linear:Linear",
            options.Linear,
            capabilities=WINDOW_REGRESSION_CAPABILITIES,
            planner="defaults:plan_window_model",
            space=SCALING_SPACE,
        ),
        _define_model(
            "residual_mlp",
            "Ridge regression on the window, and a small perceptron on its residuals.",
            "regression.residual_mlp:ResidualMlp",
            options.ResidualMlp,
            capabilities=NETWORK_CAPABILITIES,
            planner="defaults:plan_window_model",
            space=SCALING_SPACE | {"model.steps": [300, 1000, 2000]},
        ),
        _define_network("mlp", "Dense layers on the flattened window.", "mlp", options.Mlp),
        _define_network("rnn", "A simple recurrent network.", "recurrent", options.Rnn),
        _define_network("gru", "Gated recurrent units.", "recurrent", options.Gru),
        _define_network("lstm", "Long short-term memory.", "recurrent", options.Lstm),
        _define_network("stacked_lstm", "Several LSTM layers.", "recurrent", options.StackedLstm),
        _define_network("bidirectional_lstm", "An LSTM in each direction.", "recurrent", options.BidirectionalLstm),
        _define_network("cnn", "Convolution, pooling and dense layers.", "cnn", options.Cnn),
        _define_network("cnn_lstm", "Convolution and pooling, then an LSTM.", "cnn_lstm", options.CnnLstm),
        _define_network("layers", "The Keras layers that the config lists.", "listed", options.Layers),
        _define_network("dlinear", "Linear maps of trend and remainder.", "dlinear", options.DLinear),
        _define_network("nbeats", "Dense blocks with backcast residuals.", "nbeats", options.NBeats),
        _define_network("nhits", "N-BEATS at several sampling rates.", "nhits", options.NHits),
        _define_network("tide", "A dense encoder and decoder.", "tide", options.Tide),
        _define_network("tcn", "Dilated causal convolutions.", "tcn", options.Tcn),
        _define_network("tsmixer", "Dense mixing over time and features.", "tsmixer", options.TsMixer),
        _define_network("patchtst", "A transformer on patches of each target.", "patchtst", options.PatchTst),
        _define_model(
            "pretrained",
            "A Chronos model, zero-shot.",
            "pretrained.chronos:Pretrained",
            options.Pretrained,
            capabilities=Capabilities(
                frozenset({"past", "future", "holidays"}),
                has_native_quantiles=True,
                points=MEAN_AND_MEDIAN,
                extras=frozenset({"pretrained"}),
            ),
            space={"model.context": [128, 512, 2048, 8192]},
        ),
        _define_model(
            "ensemble",
            "A weighted mean of other models.",
            "ensembles.ensemble:Ensemble",
            Members,
            capabilities=Capabilities(has_members=True),
            planner="ensembles.ensemble:plan_members",
        ),
    ]
}


@cache
def _load_installed_models() -> tuple[dict[str, Entry], dict[str, str]]:
    """Return the built-in and plug-in entries by name, and an error message for each name that cannot be used."""
    entries = dict(BUILT_IN_MODELS)
    load_errors = {}
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry = entry_point.load()
            name = normalize_key(entry.name)
        except Exception as error:
            load_errors[normalize_key(entry_point.name)] = (
                f"the plug-in {entry_point.value} cannot be loaded: {describe_user_code_error(error)}"
            )
            continue
        if entries.setdefault(name, entry) is not entry:
            load_errors[name] = (
                f"the plug-in {entry_point.value} takes that name, which another model has. Rename the plug-in."
            )
    return entries, load_errors


def get_model_entries() -> dict[str, Entry]:
    """Return the entries of all installed models by name. Raise `InputError` if a plug-in cannot be used."""
    entries, load_errors = _load_installed_models()
    if load_errors:
        raise InputError(*(f"The model {name} cannot be used: {message}" for name, message in load_errors.items()))
    return entries


def get_model_entry(model: Options) -> Entry:
    return FUNCTION_ENTRY if isinstance(model, options.FunctionOptions) else _load_installed_models()[0][model.type]


def list_nested_models(model: Options) -> list[Options]:
    """Return `model` and its submodels at any depth."""
    return [model, *(nested for submodel in model.get_submodels() for nested in list_nested_models(submodel))]


def get_capabilities(model: Options) -> Capabilities:
    """Return the union of the capabilities of `model` and its submodels."""
    return reduce(or_, (get_model_entry(nested).capabilities for nested in list_nested_models(model)))
