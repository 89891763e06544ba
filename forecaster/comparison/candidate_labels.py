"""Labels candidates by what differs between them."""

from collections import Counter, defaultdict
from typing import Any

from forecaster.comparison.candidates import Candidate
from forecaster.config.load import flatten_settings
from forecaster.config.yaml_text import dump_yaml
from forecaster.errors import truncate_text

MAX_VALUE_LENGTH = 30
"""A longer value, such as a list of ensemble members, would not fit a table cell or a legend."""


def build_candidate_labels(candidates: list[Candidate]) -> list[str]:
    """Return a distinct label for each candidate, such as "linear n_steps=14" or "planner.csv".

    A label starts with the model or the file name. Candidates that share it get the fewest further parts that
    distinguish them: settings, then the config's name, and only then the directory name or the path.
    """
    indices_by_name = defaultdict(list)
    for index, candidate in enumerate(candidates):
        name = candidate.run.experiment.model.label if candidate.run else candidate.name
        indices_by_name[name].append(index)
    labels = [""] * len(candidates)
    for name, indices in indices_by_name.items():
        for index, label in zip(indices, _distinguish(name, [candidates[index] for index in indices]), strict=True):
            labels[index] = label
    return labels


def _distinguish(name: str, candidates: list[Candidate]) -> list[str]:
    """Return distinct labels for `candidates`, which have the same model or file name."""
    suffixes = [" with overrides" if candidate.model_path else "" for candidate in candidates]
    labels = [name] * len(candidates)

    def count_labels(prefixes: list[str]) -> Counter[tuple[str, str]]:
        return Counter(zip(prefixes, suffixes, strict=True))

    def add_parts(parts: list[str]) -> None:
        extended_labels = [f"{label} {part}".rstrip() for label, part in zip(labels, parts, strict=True)]
        if len(count_labels(extended_labels)) > len(count_labels(labels)):
            labels[:] = extended_labels

    for path in _sort_setting_paths(candidates):
        add_parts([format_setting(path, item.settings[path]) if path in item.settings else "" for item in candidates])
    config_names = [candidate.run.record.name if candidate.run else None for candidate in candidates]
    for names in (config_names, [item.name for item in candidates], [item.path for item in candidates]):
        counts = count_labels(labels)
        is_ambiguous = [counts[key] > 1 for key in zip(labels, suffixes, strict=True)]
        add_parts(
            [f"({text})" if text and is_needed else "" for text, is_needed in zip(names, is_ambiguous, strict=True)]
        )
    return [label + suffix for label, suffix in zip(labels, suffixes, strict=True)]


def _sort_setting_paths(candidates: list[Candidate]) -> list[str]:
    """Put the settings that a user wrote before the defaults that were derived from them, and the seed last."""
    requested_values = defaultdict(list)
    for candidate in candidates:
        for path, value in flatten_settings(candidate.run.record.request if candidate.run else {}).items():
            requested_values[path].append(repr(value))

    def get_sort_key(path: str) -> tuple[bool, ...]:
        values = requested_values[path]
        is_derived = not values or values == [values[0]] * len(candidates)
        return path == "seed", is_derived, *get_setting_sort_key(path)

    return sorted(dict.fromkeys(path for candidate in candidates for path in candidate.settings), key=get_sort_key)


def format_setting(path: str, value: Any) -> str:
    """Return a setting as NAME=VALUE, without the prefix of a model or training option."""
    name = path.removeprefix("model.").removeprefix("training.")
    return f"{name}={truncate_text(dump_yaml(value, inline=True), MAX_VALUE_LENGTH)}"


def get_setting_sort_key(path: str) -> tuple[bool, bool]:
    """Sort the model type first and training settings last."""
    return path != "model.type", path.startswith(("training", "callbacks"))


def find_differing_settings(candidates: list[Candidate]) -> set[str]:
    """Return the paths whose value differs between `candidates`, or whose presence differs within one model type."""
    values_by_path = defaultdict(set)
    paths_by_model = defaultdict(list)
    for candidate in candidates:
        paths_by_model[candidate.settings.get("model.type")].append(set(candidate.settings))
        for path, value in candidate.settings.items():
            values_by_path[path].add(repr(value))
    differing_paths = {path for path, values in values_by_path.items() if len(values) > 1}
    return differing_paths.union(*(set.union(*sets) - set.intersection(*sets) for sets in paths_by_model.values()))
