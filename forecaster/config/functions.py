"""A per-process registry of the Python objects in a config. A config stores only their names."""

import re
from typing import Any

from forecaster.errors import InputError

FUNCTION_PREFIX = "function:"
BATCH_HOOK_PATTERN = re.compile(r"on_(train_|test_|predict_)?batch_(begin|end)")

_registered_objects: dict[str, Any] = {}


def register(*functions: Any) -> None:
    """Register build functions, losses or callbacks, so that stored runs can find them by name.

    Training registers its objects automatically, so this is needed only in another process.

    Args:
        *functions: The objects. Each replaces any that was registered under the same name.
    """
    for name in {name for function in functions for name in _find_names_with_same_base(_get_base_name(function))}:
        del _registered_objects[name]
    for function in functions:
        register_object(function)


def _get_base_name(function: Any) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


def register_object(function: Any) -> str:
    """Register `function` and return its name. Distinct objects with the same name get the suffixes #2, #3, etc."""
    base_name = _get_base_name(function)
    matching_names = _find_names_with_same_base(base_name)
    name = next((name for name in matching_names if _registered_objects[name] is function), None)
    name = name or f"{base_name}#{len(matching_names) + 1}".removesuffix("#1")
    _registered_objects[name] = function
    return name


def _find_names_with_same_base(name: str) -> list[str]:
    return [
        registered_name
        for registered_name in _registered_objects
        if registered_name.partition("#")[0] == name.partition("#")[0]
    ]


def get_registered_object(name: str) -> Any:
    """Look up a registered object.

    Args:
        name: Its name, with or without `FUNCTION_PREFIX`. A suffix such as #2 may come from another process; if it is
            unknown, the latest object with the same base name is used.
    Returns:
        The object.
    Raises:
        InputError: No object with that base name is registered.
    """
    name = name.removeprefix(FUNCTION_PREFIX)
    if not (matching_names := _find_names_with_same_base(name)):
        base_name = name.partition("#")[0]
        raise InputError(
            f"This needs {base_name}, which is Python code, and runs and configs store no code. In Python, define "
            f"it and call forecaster.register({base_name}) first."
        )
    return _registered_objects[name if name in matching_names else matching_names[-1]]


def build(inputs: Any, options: Any) -> Any:
    return get_registered_object(options.function)(inputs, options)


def register_callback(callback: Any) -> str:
    """Validate and register a Keras callback, and return its name. A string is returned unchanged."""
    if isinstance(callback, str):
        return callback
    if isinstance(callback, type) or not hasattr(callback, "on_epoch_end"):
        raise ValueError("must be an instance of a Keras callback, such as keras.callbacks.EarlyStopping().")
    # Built-in Keras callbacks define batch hooks that do nothing unless `save_freq` or `update_freq` enables them.
    owners = [
        callback,
        *(base_class for base_class in type(callback).__mro__ if base_class.__module__.partition(".")[0] != "keras"),
    ]
    hooks = [name for owner in owners for name in vars(owner) if BATCH_HOOK_PATTERN.fullmatch(name)]
    hooks += [name for name in ("save_freq", "update_freq") if getattr(callback, name, "epoch") != "epoch"]
    if hooks:
        raise ValueError(
            f"is a {type(callback).__name__} that acts on batches ({hooks[0]}). Many batches run in one compiled "
            "call, so nothing can come between them. Use on_epoch_begin or on_epoch_end."
        )
    return register_object(callback)
