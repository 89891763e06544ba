"""The errors that users see, without a traceback."""

import difflib
import re
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

SettingKey = tuple[str | int, ...]
EXTRA_MODULES = {"pretrained": "chronos", "cluster": "ray", "serve": "fastapi", "onnx": "onnx"}
"""A module that each optional extra brings."""
CPU_TORCH_INSTALL_COMMAND = "pip install torch --index-url https://download.pytorch.org/whl/cpu"


@dataclass(frozen=True)
class SettingProblem:
    """An error in a setting. The config loader prefixes it with the file and line of `key`."""

    key: SettingKey
    message: str

    def __str__(self) -> str:
        return self.message


class ForecasterError(Exception):
    """A failure whose message is written for the user."""

    exit_code = 1
    runs: Sequence[Any] = ()
    """The runs that were finished all the same, when several were trained."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class InputError(ForecasterError):
    """The user's config, data or arguments are invalid. Code branches on the fields, never on the text.

    Args:
        *problems: One sentence or `SettingProblem` for each problem.
        code: A stable snake_case name for the kind of error.
        setting: The dotted path of the config key that is invalid, or that resolves the error.
        location: The file and line, such as "sales.csv:12". It is printed before the first problem.
        value: The offending value.
        remedy: What the user can do. It is printed after the last problem.
    """

    exit_code = 2

    def __init__(
        self,
        *problems: str | SettingProblem,
        code: str | None = None,
        setting: str | None = None,
        location: str | None = None,
        value: object = None,
        remedy: str | None = None,
    ) -> None:
        sentences = list(problems)
        if location:
            sentences[0] = f"{location}: {sentences[0]}"
        if remedy:
            sentences[-1] = f"{sentences[-1]} {remedy}"
        if setting and not location:
            sentences[0] = SettingProblem(tuple(setting.split(".")), str(sentences[0]))
        super().__init__(*sentences)
        self.code = code
        self.setting = setting
        self.location = location
        self.value = value
        self.remedy = remedy
        self.problems = problems

    def with_problems(self, *problems: str | SettingProblem) -> InputError:
        """Return an error with the same fields, whose whole text is `problems`."""
        error = InputError(*problems)
        vars(error).update(vars(self))
        return error


class TrainingError(ForecasterError):
    """Training ran, and gave no usable model."""


def make_setting_error(path: str, text: str) -> InputError:
    """Return the error for an invalid value of the config key at the dotted `path`."""
    return InputError(text, code="invalid_setting", setting=path)


def describe_user_code_error(error: Exception) -> str:
    """A sentence about an error in the user's code, with the last traceback location outside the libraries."""
    libraries = ("forecaster", "keras", "tensorflow", "numpy", "importlib", "pkgutil")
    locations = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
    ]
    text = truncate_text(" ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split()), 300).rstrip(".")
    return f"{type(error).__name__}{''.join(locations[-1:])}: {text}."


def require_extra(extra: str, needed_by: str) -> None:
    if find_spec(EXTRA_MODULES[extra]) is None:
        first = (
            f"On Linux without a GPU, save 5 GB by first running: {CPU_TORCH_INSTALL_COMMAND}\n"
            if extra == "pretrained"
            else ""
        )
        remedy = f'In the project\'s directory, run: pip install ".[{extra}]"'
        raise InputError(f"{needed_by} needs an optional extra. {first}{remedy}")


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice, or with all of them."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    if matches := difflib.get_close_matches(str(word).casefold()[:200], choices_by_key, n=1):
        return f'Did you mean "{choices_by_key[matches[0]]}"?'
    return f"Choose from: {format_list(list(choices_by_key.values()), 30)}." if choices_by_key else "Remove it."


def format_list(items: Sequence[object], limit: int = 5) -> str:
    shown = ", ".join(truncate_text(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def truncate_text(value: object, limit: int = 80) -> str:
    text = str(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_count(number: int, noun: str) -> str:
    plural = "" if number == 1 or noun.endswith("s") else "es" if noun.endswith("tch") else "s"
    return f"{number:,} {noun}{plural}"
