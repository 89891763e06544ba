"""Parses a grid of settings and expands it to its combinations."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from forecaster.config.fields import normalize_key
from forecaster.config.load import ConfigLike, Overrides, parse_overrides, read_settings, validate_settings
from forecaster.config.yaml_text import parse_yaml
from forecaster.errors import InputError, truncate_text

MAX_GRID_RUNS = 200
GridLike = Mapping[str, Any] | Iterable[str]
"""{dotted path: values}, or "path=value,value" as on the command line."""
GridAxes = dict[str, list[Any]]


@dataclass(frozen=True)
class GridCombination:
    grid_values: dict[str, Any]
    """The value of each grid setting, by dotted path."""
    overrides: dict[str, Any]
    """All changes to the config, by dotted path. A section precedes the settings inside it."""

    @property
    def name_parts(self) -> list[str]:
        """Each grid setting formatted for a directory name, such as units=8_8."""
        short_names = [path.removesuffix(".type").rpartition(".")[2] for path in self.grid_values]
        return [
            f"{short_name if short_names.count(short_name) == 1 else path}={_format_name_value(value)}"
            for short_name, (path, value) in zip(short_names, self.grid_values.items(), strict=True)
        ]


def parse_grid_axes(grid: GridLike, overrides: Overrides, seed_count: int, config_count: int) -> GridAxes:
    """Parse and validate the axes of a grid.

    Args:
        grid: The values of each setting.
        overrides: The fixed overrides, which must not overlap the grid.
        seed_count: The number of seeds per combination.
        config_count: The number of configs that the grid is applied to.
    Returns:
        The list of values for each normalized dotted path.
    Raises:
        InputError: An axis is invalid, or the total run count exceeds `MAX_GRID_RUNS`.
    """
    axes: GridAxes = {}
    problems = []
    fixed_paths = set(map(_normalize_path, parse_overrides(overrides)))
    for name, raw_values in grid.items() if isinstance(grid, Mapping) else map(_parse_axis, grid):
        path = _normalize_path(name)
        values = _to_value_list(raw_values)
        if path in axes:
            problems.append(f"--grid {path} is given twice. Put all its values in one, with commas between them.")
        if path in fixed_paths:
            problems.append(f"{path} is in both --set and --grid. Keep one.")
        if not values:
            problems.append(f"--grid {path} has no list of values. Give one or more.")
        if duplicates := [value for index, value in enumerate(values[:MAX_GRID_RUNS]) if value in values[:index]]:
            problems.append(f"--grid {path} has {truncate_text(duplicates[0])} twice. To repeat a run, use --seeds.")
        axes[path] = values
    if "seed" in axes and seed_count > 1:
        problems.append("--grid seed and --seeds both choose the seeds. Keep one.")
    if axes and (run_count := config_count * seed_count * math.prod(map(len, axes.values()))) > MAX_GRID_RUNS:
        problems.append(
            f"The grid asks for {run_count:,} runs, and the limit is {MAX_GRID_RUNS}. "
            "Give fewer values or seeds, or search with `forecast tune`."
        )
    if problems:
        raise InputError(*problems)
    return axes


def expand_grid(config: ConfigLike, axes: GridAxes, overrides: Overrides) -> list[GridCombination]:
    """Compute the Cartesian product of the axes.

    Args:
        config: The base config.
        axes: The result of `parse_grid_axes`.
        overrides: The fixed overrides, which every combination includes.
    Returns:
        The distinct combinations, with the last axis varying fastest. If the model varies, each model receives only the
        options that it supports.
    """
    fixed_overrides = parse_overrides(overrides)
    if not axes:
        return [GridCombination({}, fixed_overrides)]
    fixed_overrides = {_normalize_path(path): value for path, value in fixed_overrides.items()}
    model_section = _to_section(fixed_overrides["model"] if "model" in fixed_overrides else _read_model_setting(config))
    get_options = partial(
        _get_supported_options,
        configured_options={*model_section, *filter(None, map(_get_option_name, fixed_overrides | axes))},
    )
    all_options = {
        name for model in [*axes.get("model", []), *axes.get("model.type", [])] for name in get_options(model)
    }
    combinations: list[GridCombination] = []
    for values in product(*axes.values()):
        grid_values = dict(zip(axes, values, strict=True))
        supported_options = get_options(grid_values.get("model.type", grid_values.get("model")))
        unsupported_options = all_options - supported_options if supported_options else set()
        settings = {
            path: value
            for path, value in (fixed_overrides | grid_values).items()
            if _get_option_name(path) not in unsupported_options
        }
        if isinstance(name := grid_values.get("model"), str) and normalize_key(name) == normalize_key(
            model_section.get("type")
        ):
            # Do not override the model of the config, so that it keeps its configured options.
            del settings["model"]
        if supported_options and "model.type" in grid_values:
            inherited_options = model_section.keys() & get_options(model_section.get("type"))
            settings = {f"model.{name}": None for name in inherited_options - supported_options} | settings
        combination = GridCombination(
            {path: value for path, value in grid_values.items() if _get_option_name(path) not in unsupported_options},
            dict(sorted(settings.items(), key=lambda setting: setting[0].count("."))),
        )
        combinations += [combination] * (combination not in combinations)
    return combinations


def _parse_axis(item: str) -> tuple[str, Any]:
    path, equals, text = item.partition("=")
    if not equals or not path.strip():
        raise InputError(f'--grid "{truncate_text(item)}" needs the form KEY=VALUE,VALUE, such as n_steps=3,5.')
    # As the items of a YAML list, values may hold commas inside brackets, braces or quotes.
    return path, parse_yaml(f"[{text}]", f"--grid {path}")[0]


def _to_value_list(raw_values: Any) -> list[Any]:
    """Convert an iterable to a list, with NumPy scalars as Python numbers. Anything else gives an empty list."""
    is_list = isinstance(raw_values, Iterable) and not isinstance(raw_values, str | Mapping)
    return [value.tolist() if hasattr(value, "tolist") else value for value in raw_values] if is_list else []


def _normalize_path(path: str) -> str:
    return ".".join(map(normalize_key, str(path).split(".")))


def _get_option_name(path: str) -> str | None:
    """Return the name of the model option that `path` refers to or is nested in, or None."""
    return path.split(".")[1] if path.startswith("model.") else None


def _get_supported_options(model: Any, configured_options: set[str]) -> set[str]:
    """Return the option names that `model` accepts.

    A build function accepts all of `configured_options`. An invalid model has none; its error is reported when its
    combination is validated.
    """
    try:
        options_class = type(validate_settings({"target": "y", "model": model}).model)
    except InputError:
        return set()
    return (
        {*options_class.model_fields, *(configured_options if options_class.model_config["extra"] == "allow" else ())}
        if model
        else set()
    )


def _read_model_setting(config: ConfigLike) -> Any:
    settings = read_settings(Path(config))[0] if isinstance(config, str | os.PathLike) else config
    return _to_section(settings).get("model")


def _to_section(value: Any) -> dict[str, Any]:
    return {normalize_key(key): item for key, item in value.items()} if isinstance(value, Mapping) else {"type": value}


def _format_name_value(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        return "_".join(map(_format_name_value, value.values() if isinstance(value, Mapping) else value)) or "none"
    if value is None or isinstance(value, bool):
        return "default" if value is None else str(value).lower()
    return re.sub(r"[^\w.-]+", "_", str(getattr(value, "__name__", value)))
