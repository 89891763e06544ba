"""Loads an experiment from a file or a dictionary, and maps each error to its source line."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from pydantic import ValidationError

from forecaster.config.fields import Section, normalize_key
from forecaster.config.schema import Experiment
from forecaster.config.yaml_text import parse_yaml
from forecaster.errors import ForecasterError, InputError, SettingKey, SettingProblem, make_setting_error
from forecaster.files import decode_config

MAX_CONFIG_BYTES = 256 * 1024
OVERRIDE_OPTIONS = ("--set", "--grid")
PATH_KEYS = (("dataset",), ("lifecycle",), ("covariates", "events"), ("covariates", "issued", "dataset"))

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[str]
ConfigMigration = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class LoadedConfig:
    """An experiment, and the source location of each of its settings."""

    experiment: Experiment
    name: str = "config"
    locations: dict[SettingKey, str] = field(default_factory=dict)

    def add_locations(self, error: ForecasterError) -> ForecasterError:
        """Return `error` with the file and line prefixed to each `SettingProblem`."""
        return _add_locations(error, self.name, self.locations) if isinstance(error, InputError) else error

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Apply `add_locations` to any `InputError` that the block raises."""
        try:
            yield
        except InputError as error:
            raise self.add_locations(error) from None


def _add_locations(error: InputError, config_name: str, locations: dict[SettingKey, str]) -> InputError:
    def format_problem(problem: object) -> str:
        if not isinstance(problem, SettingProblem):
            return str(problem)
        key_prefixes = (problem.key[:length] for length in range(len(problem.key), 0, -1))
        return f"{next((locations[key] for key in key_prefixes if key in locations), config_name)}: {problem.message}"

    return error.with_problems(*map(format_problem, error.args))


def load_config(
    source: ConfigLike, overrides: Overrides = (), migrate: ConfigMigration = dict, grid_paths: Container[str] = ()
) -> LoadedConfig:
    """Load and validate a config, and make its paths absolute.

    Args:
        source: The path of a YAML file, or a mapping of settings.
        overrides: {dotted path: value}, or "path=value" strings as on the command line.
        migrate: Transforms the settings before `overrides` are applied.
        grid_paths: The override paths that came from --grid rather than --set, for error locations.
    Returns:
        The experiment, with the location of each setting.
    Raises:
        InputError: The config cannot be read or is invalid.
    """
    if isinstance(source, Mapping):
        settings = dict(source)
        name = "config"
        locations = {}
        base_directory = Path()
        default_name = "run"
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f"The config is a {type(source).__name__}. Give a dictionary or a path first, then any data.")
    else:
        name = str(source)
        base_directory = Path(source).parent
        default_name = Path(source).stem
        settings, lines = read_settings(Path(source))
        locations = {key: f"{name}:{line}" for key, line in lines.items()}
    settings = migrate(settings)
    for path, value in parse_overrides(overrides).items():
        settings = with_setting(settings, path, value)
        key = _parse_key(path)
        locations = {
            existing_key: location for existing_key, location in locations.items() if existing_key[: len(key)] != key
        }
        locations[key] = f"--grid {path}" if path in grid_paths else f"--set {path}"
    try:
        experiment = validate_settings(settings).copy_with_defaults(name=default_name)
    except InputError as error:
        raise _add_locations(error, name, locations) from None
    # A path given on the command line is relative to the working directory.
    overridden_sections = {key[0] for key, location in locations.items() if location.startswith(OVERRIDE_OPTIONS)}
    for path_key in PATH_KEYS:
        prefixes = (path_key[: length + 1] for length in range(len(path_key)))
        is_overridden = any(locations.get(prefix, "").startswith(OVERRIDE_OPTIONS) for prefix in prefixes)
        experiment = _resolve_path_setting(experiment, path_key, Path() if is_overridden else base_directory)
    model = experiment.model.resolve_paths(Path()) if "model" in overridden_sections else experiment.model
    experiment = experiment.copy_with_changes(model=model.resolve_paths(base_directory))
    return LoadedConfig(experiment, name, locations)


@overload
def validate_settings(settings: Mapping[str, Any]) -> Experiment: ...
@overload
def validate_settings[Schema: Experiment](settings: Mapping[str, Any], schema: type[Schema]) -> Schema: ...
def validate_settings(settings: Mapping[str, Any], schema: type[Experiment] = Experiment) -> Experiment:
    """Validate `settings` as an instance of `schema`. Raise `InputError` with one `SettingProblem` per error."""
    try:
        return schema.model_validate(dict(settings))
    except ValidationError as error:
        problems = (
            SettingProblem(item["loc"], f"{to_dotted_path(item['loc'])} {item['msg']}") for item in error.errors()
        )
        raise InputError(*problems) from None


def apply_setting_changes(experiment: Experiment, changes: Mapping[str, Any]) -> Experiment:
    """Return a validated copy of `experiment` with `changes`, {dotted path: value}, applied."""
    settings = experiment.to_dict()
    for path, value in changes.items():
        settings = with_setting(settings, path, value)
    return validate_settings(settings)


def with_setting(settings: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """Return a copy of `settings` with `value` at the dotted `path`."""

    def set_nested(node: Any, key: SettingKey, parent: object) -> Any:
        if not key:
            return value
        head = key[0]
        tail = key[1:]
        if isinstance(node, list) and isinstance(head, int):
            if head >= len(node):
                raise make_setting_error(path, f"{path} is past the end of a list of {len(node)}.")
            return [*node[:head], set_nested(node[head], tail, head), *node[head + 1 :]]
        if parent == "space":
            return {**(node if isinstance(node, dict) else {}), to_dotted_path(key): value}
        if not isinstance(node, dict):
            node = {"type": node or "auto"} if parent == "model" else {}
        return {**node, head: set_nested(node.get(head), tail, head)}

    return set_nested(settings, _parse_key(path), None)


def to_dotted_path(key: SettingKey) -> str:
    return ".".join(map(str, key))


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert nested `settings` to {dotted path: value}."""
    flat_settings: dict[str, Any] = {}
    for key, value in settings.items():
        flat_settings |= (
            flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return flat_settings


def _parse_key(path: str) -> SettingKey:
    parts = path.split(".")
    if len(parts) > 16:
        raise InputError(f"{path[:80]} is nested too deeply. The limit is 16 levels.")
    return tuple(int(part) if part.isdecimal() and len(part) < 9 else normalize_key(part) for part in parts)


def _resolve_path_setting[Settings: Section](section: Settings, key: tuple[str, ...], base_directory: Path) -> Settings:
    """Return `section` with an absolute path at `key`, if that is set."""
    if not (value := getattr(section, key[0])):
        return section
    value = (
        _resolve_path_setting(value, key[1:], base_directory) if key[1:] else _make_absolute_path(base_directory, value)
    )
    return section.copy_with_changes(**{key[0]: value})


def _make_absolute_path(base_directory: Path, path: str) -> str:
    return os.path.abspath(base_directory / os.path.expanduser(path.replace("\\", "/").replace("\0", "")))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return `overrides` as {dotted path: value}. The value in a "path=value" string is parsed as YAML."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    values_by_path = {}
    for item in overrides:
        path, equals, text = item.partition("=")
        if not equals or not path.strip():
            raise InputError(f'--set "{item}" needs the form KEY=VALUE, such as training.epochs=20.')
        values_by_path[path.strip()] = text if text in (",", ";") else parse_yaml(text, f"--set {path}")[0]
    return values_by_path


def read_settings(path: Path) -> tuple[dict[str, Any], dict[SettingKey, int]]:
    """Read the YAML file at `path`, and return its unvalidated settings and the line number of each key."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `forecast init DATA` writes a config.") from None
    if len(raw) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is too large for a config. The limit is {MAX_CONFIG_BYTES // 1024} KB.")
    settings, lines = parse_yaml(decode_config(raw, str(path)), str(path))
    if not isinstance(settings, dict):
        raise InputError(
            f"{path}:1: a config holds keys and values, such as `dataset: sales.csv` and `target: sales`. "
            "`forecast init DATA` writes one."
        )
    return settings, lines
