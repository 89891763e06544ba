"""The config sections for preprocessing, training and callbacks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PlainSerializer, WrapValidator

from forecaster.config.fields import (
    Integer,
    Rate,
    Section,
    define_setting,
    is_off,
    make_choice_validator,
    make_list_validator,
    make_validator,
)
from forecaster.config.functions import FUNCTION_PREFIX, register_callback, register_object

MAX_STEPS = 10_000
MEDIAN_LOSSES = ("mae", "pinball")

ScalingName = Literal["none", "minmax", "standard", "robust", "window"]
TransformName = Literal["none", "log"]
StrategyName = Literal["direct", "recursive"]
OptimizerName = Literal["adam", "adamw", "nadam", "adamax", "rmsprop", "sgd", "adagrad", "adadelta"]
LossName = Literal["mse", "mae", "huber", "pinball"]
RefitName = Literal["afresh", "onward"]
PrecisionName = Literal["auto", "float32"]
ScheduleName = Literal["constant", "cosine", "exponential"]

Scaling = Annotated[ScalingName, make_choice_validator(ScalingName, min_max="minmax")]
Transform = Annotated[TransformName, make_choice_validator(TransformName)]
Strategy = Annotated[StrategyName, make_choice_validator(StrategyName)]
NamedLoss = Annotated[
    LossName, make_choice_validator(LossName, mean_squared_error="mse", mean_absolute_error="mae", quantile="pinball")
]


def _parse_loss(value: Any, validate_loss_name: Callable[[Any], str]) -> str:
    if isinstance(value, type):
        raise ValueError(f"is the class {value.__name__}. Give an instance of it, or a function.")
    if callable(value):
        return FUNCTION_PREFIX + register_object(value)
    return value if isinstance(value, str) and value.startswith(FUNCTION_PREFIX) else validate_loss_name(value)


if TYPE_CHECKING:
    Loss = str
else:
    Loss = Annotated[NamedLoss, WrapValidator(_parse_loss), PlainSerializer(str)]


class Training(Section):
    """Every setting may be unset, since its default depends on the model and the data."""

    epochs: Integer | None = define_setting(
        None, "Maximum number of epochs. Default: from the data's size.", ge=1, le=1_000_000
    )
    steps_per_epoch: Integer | None = define_setting(
        None, "Batches in an epoch. Default: all of them, or at most 100 when epochs is unset.", ge=1, le=10**7
    )
    batch_size: Integer | None = define_setting(
        None, "Windows in a batch. Default: 16 to 128, by size and horizon.", ge=1, le=65_536
    )
    optimizer: Annotated[OptimizerName, make_choice_validator(OptimizerName)] | None = define_setting(
        None, "A Keras optimizer. Default: adam."
    )
    learning_rate: float | None = define_setting(
        None, "The step size, or its peak under a schedule. Default: 0.001.", gt=0
    )
    loss: Loss | None = define_setting(
        None, "Default: pinball with quantiles; else mse for a mean and mae for a median."
    )
    shuffle: bool | None = define_setting(None, "Draw the windows in a new order each epoch. Default: true.")
    schedule: Annotated[ScheduleName, make_choice_validator(ScheduleName, none="constant")] | None = define_setting(
        None, "The learning rate schedule. Default: constant, or cosine when epochs is unset."
    )
    weight_decay: float | None = define_setting(None, "Decoupled weight decay. Default: 0, or 0.004 with adamw.", ge=0)
    clip_norm: float | None = define_setting(None, "Largest global norm of the gradient.", gt=0)
    weight_averaging: Rate | None = define_setting(
        None, "Decay of a moving average of the weights, such as 0.99. Default: 0."
    )
    min_steps: Integer | None = define_setting(
        None, "Minimum observed steps in a training window; the rest is padding. Default: n_steps.", ge=1
    )
    refit: RefitName | None = define_setting(
        None, "On more rows: retrain for the chosen epochs (default), or continue from the weights for half of them."
    )
    precision: Annotated[PrecisionName, make_choice_validator(PrecisionName)] | None = define_setting(
        None, "Default: auto, which multiplies large layers in bfloat16 on a CPU where that is faster."
    )
    time_limit: float | None = define_setting(None, "Seconds after which training ends.", gt=0)


class EarlyStopping(Section):
    patience: Integer = define_setting(10, "Epochs without a better validation loss before training stops.", ge=0)
    min_delta: float = define_setting(0.0, "Minimum decrease that counts as an improvement.", ge=0)


class ReduceLr(Section):
    factor: float = define_setting(0.5, "Multiplies the learning rate on a plateau.", gt=0, lt=1)
    patience: Integer = define_setting(4, "Epochs without a better loss that make a plateau.", ge=0)
    min_lr: float = define_setting(0.0, "The minimum learning rate.", ge=0)


def _make_optional_section_validator(section: type[Section]) -> WrapValidator:
    """Return a validator that accepts false (disabled), true (the defaults) or the settings of `section`."""

    def validate_section(value: Any, _: object) -> Any:
        if is_off(value):
            return False
        return section.model_validate({} if str(value).lower() in ("true", "yes", "on") else value)

    return WrapValidator(validate_section, json_schema_input_type=section | bool)


class Callbacks(Section):
    early_stopping: Annotated[EarlyStopping | Literal[False], _make_optional_section_validator(EarlyStopping)] = (
        define_setting(EarlyStopping(), "Stop when the validation loss stalls, and restore the best weights.")
    )
    checkpoint: bool = define_setting(True, "Keep the weights of the best validation epoch, not the last.")
    reduce_lr: Annotated[ReduceLr | Literal[False], _make_optional_section_validator(ReduceLr)] = define_setting(
        False, "Lower the learning rate when the loss stalls."
    )
    tensorboard: bool = define_setting(False, "Write the losses to tensorboard/ in the run directory, as epochs end.")
    keras: Annotated[list[Annotated[str, make_validator(register_callback, str)]], make_list_validator(str)] | None = (
        define_setting(None, "Keras callbacks, from Python.")
    )

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"keras": value} if isinstance(value, list | tuple) else value
