"""The options of each built-in model other than `ensemble`."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, ValidationError, model_serializer, model_validator

from forecaster.config.fields import (
    Activation,
    Depth,
    Integer,
    Rate,
    Section,
    Width,
    Widths,
    define_setting,
    make_choice_validator,
    make_validation_error,
    make_validator,
    normalize_key,
)
from forecaster.config.training import PrecisionName
from forecaster.errors import suggest_choice

HeadName = Literal["dense", "residual"]
PaddingName = Literal["valid", "same", "causal"]
ComponentName = Literal["auto", "none", "additive", "multiplicative"]
CrostonName = Literal["sba", "tsb"]
TrendName = Literal["auto", "none", "linear", "damped"]


class Options(Section):
    """The base of every model's options."""

    type: str = define_setting("", "The model's name.")

    @property
    def label(self) -> str:
        """The model's display name."""
        return self.type

    def get_submodels(self) -> list[Options]:
        """Return the options of the models that this model directly contains."""
        return []

    def get_weights_source(self) -> str | None:
        """Return the hub name or directory of the model's weights, or None if the run stores them."""
        return None

    def resolve_paths(self, base_directory: Path) -> Self:
        """Return a copy in which paths relative to `base_directory` are absolute."""
        return self


class NetworkOptions(Options):
    """The base of every Keras model's options."""

    head: Annotated[HeadName, make_choice_validator(HeadName)] | None = define_setting(
        None, "dense: one output layer. residual: adds a linear path and a decoder for covariates."
    )
    dropout: Rate = define_setting(0.0, "Fraction of hidden values dropped in training.")


class FunctionOptions(NetworkOptions):
    """The options of a user-defined build function. Extra options are passed to the function."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]
    function: str = define_setting(..., "Give `model` a build function, from Python.")

    @property
    def label(self) -> str:
        return self.function


class Mlp(NetworkOptions):
    units: Widths = define_setting([128, 128], "Width of each layer.")
    activation: Activation = define_setting("relu", "Activation of each layer.")


class Lstm(NetworkOptions):
    cell: ClassVar[str] = "lstm"
    units: Widths = define_setting([64], "Width of each recurrent layer.")
    activation: Activation = define_setting("tanh", "Activation of the cells.")
    bidirectional: bool = define_setting(False, "Read the window in both directions.")


class Rnn(Lstm):
    cell = "rnn"


class Gru(Lstm):
    cell = "gru"


class StackedLstm(Lstm):
    units: Widths = define_setting([64, 32], "Width of each recurrent layer.")


class BidirectionalLstm(Lstm):
    bidirectional: bool = define_setting(True, "Read the window in both directions.")


class Convolution(NetworkOptions):
    filters: Widths = define_setting([64], "Filters of each convolution.")
    kernel_size: Width = define_setting(2, "Steps that a filter spans.")
    pool_size: Width = define_setting(2, "Window size of max pooling.")


class Cnn(Convolution):
    units: Widths = define_setting([50], "Width of each dense layer.")
    activation: Activation = define_setting("relu", "Activation of each layer.")
    head_per_target: bool = define_setting(False, "Give each target an output layer of its own.")


class CnnLstm(Convolution):
    units: Widths = define_setting([50], "Width of each LSTM layer.")


RECURRENT_KEYS = ("units", "activation", "return_sequences", "bidirectional")
# By Keras class: the number of required keys, and all keys with the required ones first.
# Only these classes are built, so a config runs no code.
LAYER_KEYS: dict[str, tuple[int, tuple[str, ...]]] = {
    "Dense": (1, ("units", "activation")),
    "LSTM": (1, RECURRENT_KEYS),
    "GRU": (1, RECURRENT_KEYS),
    "SimpleRNN": (1, RECURRENT_KEYS),
    "Conv1D": (2, ("filters", "kernel_size", "activation", "padding", "strides", "dilation_rate")),
    "MaxPooling1D": (0, ("pool_size", "strides")),
    "AveragePooling1D": (1, ("pool_size", "strides")),
    "GlobalMaxPooling1D": (0, ()),
    "GlobalAveragePooling1D": (0, ()),
    "Flatten": (0, ()),
    "Dropout": (1, ("rate",)),
    "SpatialDropout1D": (1, ("rate",)),
    "Activation": (1, ("activation",)),
    "LayerNormalization": (0, ()),
    "BatchNormalization": (0, ()),
}


def _parse_layer_name(name: object) -> str:
    canonical_names = {class_name.lower(): class_name for class_name in LAYER_KEYS}
    if (normalized_name := normalize_key(name).replace("_", "")) not in canonical_names:
        raise ValueError(f'cannot be "{name}". {suggest_choice(name, LAYER_KEYS)}')
    return canonical_names[normalized_name]


class Layer(Section):
    """A hidden layer, with the names that Keras gives its arguments."""

    type: Annotated[str, make_validator(_parse_layer_name, str)] = Field(
        description="Name a Keras layer, such as Dense."
    )
    units: Width | None = None
    filters: Width | None = None
    kernel_size: Width | None = None
    pool_size: Width | None = None
    strides: Width | None = None
    dilation_rate: Width | None = None
    rate: Rate | None = None
    activation: Activation | None = None
    padding: Annotated[PaddingName, make_choice_validator(PaddingName)] | None = None
    return_sequences: bool | None = None
    bidirectional: bool | None = None

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and isinstance(keys := next(iter(value.values())), dict):
            return {"type": next(iter(value)), **keys}
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_layer_keys(self) -> Self:
        required_count, keys = LAYER_KEYS[self.type]
        set_keys = self.model_fields_set - {"type"}
        problems = [
            (key, f"is not an option of {self.type}. {suggest_choice(key, keys)}") for key in set_keys - {*keys}
        ]
        problems += [
            (key, f"is missing. {self.type} needs it.") for key in keys[:required_count] if key not in set_keys
        ]
        if "dilation_rate" in keys and min(self.strides or 1, self.dilation_rate or 1) > 1:
            problems.append(("strides", "cannot be above 1 when dilation_rate is. Keep one of them."))
        if problems:
            raise make_validation_error(((key,), message) for key, message in problems)
        return self

    @model_serializer
    def _serialize(self) -> dict[str, Any]:
        return self.get_non_null_settings()


class Layers(NetworkOptions):
    layers: list[Layer] = define_setting(
        [{"type": "Flatten"}, {"type": "Dense", "units": 64, "activation": "relu"}],
        "The hidden layers in order, each as {type: Dense, units: 64, ...}.",
        min_length=1,
        max_length=64,
        validate_default=True,
    )


class DLinear(NetworkOptions):
    kernel_size: Width = define_setting(25, "Steps of the moving average that separates the trend.")


class NBeats(NetworkOptions):
    blocks: Depth = define_setting(3, "Residual blocks.")
    units: Widths = define_setting([256, 256], "Width of each layer in a block.")


class NHits(NetworkOptions):
    units: Widths = define_setting([256, 256], "Width of each layer in a block.")
    pool_sizes: Widths = define_setting([4, 2, 1], "Max pooling of each block's input; one block for each.")
    downsampling: Widths = define_setting([4, 2, 1], "Forecast steps per value that each block predicts.")

    @model_validator(mode="after")
    def _validate_block_count(self) -> Self:
        if len(self.pool_sizes) != len(self.downsampling):
            raise make_validation_error([(("downsampling",), "needs as many items as pool_sizes.")])
        return self


class Tide(NetworkOptions):
    units: Widths = define_setting([256, 256], "Width of each residual block.")
    projection: Width = define_setting(4, "Values that each step's covariates are projected to.")
    decoder_width: Width = define_setting(8, "Values decoded for each forecast step.")
    temporal_width: Width = define_setting(32, "Width of the decoder that each step passes through.")


class Tcn(NetworkOptions):
    filters: Width = define_setting(16, "Channels of each convolution.")
    kernel_size: Width = define_setting(3, "Taps of each convolution.", ge=2)


class TsMixer(NetworkOptions):
    blocks: Depth = define_setting(2, "Mixer blocks.")
    width: Width = define_setting(32, "Width of the feature-mixing layer.")
    dropout: Rate = define_setting(0.1, "Fraction of hidden values dropped in training.")


class PatchTst(NetworkOptions):
    patch: Width = define_setting(16, "Steps in a patch.")
    stride: Width = define_setting(8, "Steps between patches.")
    width: Width = define_setting(32, "Size of a patch's embedding.")
    heads: Depth = define_setting(4, "Attention heads.")
    blocks: Depth = define_setting(2, "Transformer blocks.")


class Linear(Options):
    alpha: float | None = define_setting(None, "Ridge penalty per window. Default: chosen on validation.", gt=0)
    curves: bool = define_setting(False, "Let future covariates and the calendar act along curves, and by time of day.")


class Regression(Options):
    curves: bool = define_setting(True, "Fit each series' own curves of future covariates and the calendar first.")


class Boosted(Regression):
    curves: bool = define_setting(False, "Fit each series' own curves of future covariates and the calendar first.")
    trees: Integer = define_setting(150, "Trees of the median. The mean and the quantiles add fewer.", ge=1, le=10_000)
    leaves: Integer = define_setting(31, "Maximum leaves per tree.", ge=2, le=1024)
    learning_rate: float = define_setting(0.1, "The shrinkage factor of each tree.", gt=0, le=1)
    rows: Integer = define_setting(100_000, "Maximum (origin, step) pairs to train on.", ge=100, le=5_000_000)


class BoostedMlp(Boosted):
    trees: Integer = define_setting(100, "Trees of the median.", ge=1, le=10_000)
    perceptrons: Integer = define_setting(
        1, "Perceptrons with different seeds. Each counts as much as the trees.", ge=1, le=16
    )
    units: Widths = define_setting([96, 48], "Width of each hidden layer.")
    steps: Integer = define_setting(2000, "Maximum optimizer steps. Small data gets fewer.", ge=1, le=1_000_000)


class ResidualMlp(Linear):
    units: Widths = define_setting([128, 128], "Width of each hidden layer.")
    steps: Integer = define_setting(2000, "Maximum optimizer steps. Small data gets fewer.", ge=1, le=1_000_000)


class Ets(Options):
    trend: Annotated[TrendName, make_choice_validator(TrendName)] = define_setting(
        "auto", "auto picks none or damped by AICc."
    )
    seasonal: Annotated[ComponentName, make_choice_validator(ComponentName)] = define_setting(
        "auto", "How the season enters."
    )


class Arima(Options):
    order: list[Annotated[Integer, Field(ge=0, le=2)]] | None = define_setting(
        None, "[p, d, q], each up to 2. Default: chosen for each series.", min_length=3, max_length=3
    )
    seasonal_order: list[Annotated[Integer, Field(ge=0, le=1)]] | None = define_setting(
        None, "[P, D, Q], each up to 1. Default: chosen for each series.", min_length=3, max_length=3
    )


class Smoothing(Options):
    alpha: float | None = define_setting(
        None, "Weight of the newest value. Default: chosen for each series.", gt=0, lt=1
    )


class Croston(Smoothing):
    method: Annotated[CrostonName, make_choice_validator(CrostonName)] = define_setting(
        "sba", "sba smooths the time between sales; tsb their probability, which decays when sales stop."
    )


class Pretrained(Options):
    name: str = define_setting(
        "amazon/chronos-3-small", "A Chronos model's name on the Hugging Face hub, or its directory."
    )
    context: int = define_setting(2048, "Maximum context length in steps.", ge=1, le=32_768)
    covariates: Integer | None = define_setting(
        None, "Maximum covariates, most correlated with the target first. Each costs as much as a target.", ge=0
    )
    precision: Annotated[PrecisionName, make_choice_validator(PrecisionName)] = define_setting(
        "auto", "auto is bfloat16 on a CPU that has it, which takes half the time."
    )
    cross_learning: bool | None = define_setting(
        None, "Read up to 64 series together. Default: where the model gains from it."
    )
    augmentation: bool = define_setting(
        True, "Chronos-3 also forecasts transformed copies of a series: more accurate, and 2 to 16 times slower."
    )

    def get_weights_source(self) -> str:
        return self.name

    def resolve_paths(self, base_directory: Path) -> Self:
        return (
            self.copy_with_changes(name=os.path.abspath(base_directory / self.name))
            if os.path.isdir(base_directory / self.name)
            else self
        )


def _parse_flag_or_name(value: object) -> object:
    """Read text such as "yes" as a flag, as every other flag is read. Other text is a model's name."""
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        if isinstance(value, str):
            return value
    raise ValueError("must be true, false or the name of a Chronos model.")


class Auto(Options):
    time_limit: float | None = define_setting(None, "Seconds for training. Without it, runs repeat exactly.", gt=0)
    pretrained: Annotated[bool | str, make_validator(_parse_flag_or_name, bool | str)] = define_setting(
        False, "Add a Chronos model as a member: true, or its name or directory. Downloads it on first use."
    )
    pretrained_budget: float = define_setting(
        5, "Compute for a run with `pretrained`, as a multiple of that for auto alone.", gt=1, le=1e9
    )

    def get_submodels(self) -> list[Options]:
        if isinstance(self.pretrained, str) and self.pretrained:
            return [Pretrained(type="pretrained", name=self.pretrained)]
        return [Pretrained(type="pretrained")] if self.pretrained else []

    def resolve_paths(self, base_directory: Path) -> Self:
        if not (self.pretrained and isinstance(self.pretrained, str)):
            return self
        (submodel,) = self.get_submodels()
        return self.copy_with_changes(pretrained=submodel.resolve_paths(base_directory).get_weights_source())
