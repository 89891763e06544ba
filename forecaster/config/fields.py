"""Base types and validators of the config schema, and their error messages."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from forecaster.errors import SettingKey, suggest_choice, truncate_text

TYPE_DESCRIPTIONS = {
    "int": "an integer",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "list": "a list, such as [a, b]",
    "dict": "a section of keys and values",
    "model": "a section of keys and values",
}
BOUND_DESCRIPTIONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


def normalize_key(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def is_off(value: object) -> bool:
    return value is False or (isinstance(value, str) and value.lower() in ("no", "off", "false", "none"))


def make_validation_error(problems: Iterable[tuple[SettingKey, str]]) -> ValidationError:
    """Build a `ValidationError` from (key, message) pairs. A message is printed after its key."""
    details = [
        InitErrorDetails(type=PydanticCustomError("problem", "{text}", {"text": message}), loc=key, input=None)
        for key, message in problems
    ]
    return ValidationError.from_exception_data("config", details)


class Section(BaseModel):
    """A frozen group of settings. Keys are case-insensitive, and a null value selects the default."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=False,
        defer_build=True,
    )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # A worker may never have validated this class, and pydantic 2.12 does not build it in order to dump it.
        type(self).model_rebuild()
        super().__setstate__(state)

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        """Convert a shorthand form of the section to its full form. Subclasses override this."""
        return value

    @model_validator(mode="wrap")
    @classmethod
    def _validate_with_messages(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Self:
        value = cls.expand_shorthand(value)
        if isinstance(value, dict):
            value = {normalize_key(key): item for key, item in value.items() if item is not None}
        try:
            return validate(value)
        except ValidationError as error:
            raise make_validation_error(
                (item["loc"], _format_error_message(item, cls, value)) for item in error.errors()
            ) from None

    def copy_with_changes(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced. The new values are not validated."""
        return self.model_copy(update=changes)

    def get_non_null_settings(self) -> dict[str, Any]:
        """Return the settings that are not None, by name."""
        return {key: value for key, value in self if value is not None}

    def copy_with_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each field of `defaults` that is None takes its value from `defaults`."""
        return self.copy_with_changes(**{key: value for key, value in defaults.items() if getattr(self, key) is None})


def _format_error_message(error: ErrorDetails, section: type[Section], settings: Any) -> str:
    error_type = error["type"]
    context = error.get("ctx", {})
    value = truncate_text(error["input"])
    if error_type == "problem":
        return error["msg"]
    if error_type == "extra_forbidden":
        description = f"an option of {settings['type']}" if "type" in settings else "a setting"
        key = str(error["loc"][-1])
        parent_sections = [
            name for name, field in section.model_fields.items() if key in getattr(field.annotation, "model_fields", ())
        ]
        return f"is not {description}. " + (
            f'Did you mean "{parent_sections[0]}.{key}"?'
            if parent_sections
            else suggest_choice(key, section.model_fields)
        )
    if error_type == "missing":
        return f"is missing. {section.model_fields[str(error['loc'][-1])].description or 'Add it.'}"
    if error_type == "value_error":
        return str(context["error"])
    if error_type == "too_long":
        return f"has {context['actual_length']} items. The limit is {context['max_length']}."
    if error_type == "too_short":
        return "is empty. Give at least one item."
    for bound in BOUND_DESCRIPTIONS.keys() & context.keys():
        return f"is {value}, and must be {BOUND_DESCRIPTIONS[bound]} {context[bound]:,}."
    expected = TYPE_DESCRIPTIONS.get(error_type.split("_")[0])
    return f'is "{value}", not {expected}.' if expected else f'is "{value}". {error["msg"]}.'


def make_choice_validator(literal: Any, **aliases: str) -> BeforeValidator:
    """Return a validator that accepts the values of `literal` case-insensitively, and the keys of `aliases`."""
    choices = get_args(literal)

    def validate_choice(value: object) -> str:
        choice = "none" if is_off(value) else normalize_key(value)
        choice = aliases.get(choice, choice)
        if choice not in choices:
            raise ValueError(f'cannot be "{truncate_text(value)}". {suggest_choice(choice, choices)}')
        return choice

    return BeforeValidator(validate_choice)


def make_list_validator(item_type: Any) -> BeforeValidator:
    """Return a validator that wraps a single value of `item_type` in a list."""

    def wrap_in_list(value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]

    return BeforeValidator(wrap_in_list, json_schema_input_type=item_type | list[item_type])


def make_validator(function: Callable[[Any], Any], input_type: Any) -> BeforeValidator:
    """Return a validator that runs `function` first, and declares `input_type` in the JSON Schema."""
    return BeforeValidator(function, json_schema_input_type=input_type)


def define_setting(default: Any, description: str, **field_options: Any) -> Any:
    return Field(default, description=description, **field_options)


def _reject_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"is {str(value).lower()}, not a number.")
    return value


def _unwrap_single_item(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


Integer = Annotated[int, BeforeValidator(_reject_bool)]
UNWRAP_SINGLE_ITEM = PlainSerializer(_unwrap_single_item)
NameList = Annotated[list[str], make_list_validator(str | float)]
Width = Annotated[int, Field(ge=1, le=8192), BeforeValidator(_reject_bool)]
Widths = Annotated[list[Width], Field(min_length=1, max_length=32), make_list_validator(int)]
Depth = Annotated[int, Field(ge=1, le=32)]
Rate = Annotated[float, Field(ge=0, lt=1)]

ActivationName = Literal["relu", "tanh", "sigmoid", "gelu", "elu", "selu", "silu", "softplus", "linear"]
Activation = Annotated[ActivationName, make_choice_validator(ActivationName, swish="silu", none="linear")]
