"""Reads and writes YAML as plain data, with the line of each key and without YAML 1.1's implicit conversions."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from forecaster.config.fields import normalize_key
from forecaster.errors import InputError, SettingKey

MAX_YAML_DEPTH = 16
MAX_YAML_VALUES = 50_000
KEYWORD_VALUES = {"": None, "~": None, "null": None, "true": True, "false": False}
INTEGER_PATTERN = re.compile(r"[-+]?(0|[1-9][0-9]{0,17}|[1-9][0-9]{0,2}(_[0-9]{3}){1,5})")
FLOAT_PATTERN = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")


def parse_yaml(text: str, source_name: str) -> tuple[Any, dict[SettingKey, int]]:
    """Parse one YAML document.

    Args:
        text: The YAML text.
        source_name: The prefix of error messages.
    Returns:
        The document, and the line number of each key in it.
    Raises:
        InputError: The text is invalid, or exceeds `MAX_YAML_DEPTH` or `MAX_YAML_VALUES`.
    """
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(2), text.replace("\xa0", " "))
    text = re.sub(r"(?m)^```.*", "", text)
    reader = _EventReader(text, source_name)
    try:
        return reader.read_document(), reader.lines
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(
            f"{source_name}:{mark.line + 1 if mark else 1}: this is not valid YAML: {error.problem}{context}. "
            "Check the indentation and brackets, and quote values that hold a colon."
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{source_name}: this is not valid YAML: {str(error).splitlines()[0]}.") from None


def _get_line_number(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _parse_scalar(event: yaml.ScalarEvent) -> Any:
    """Convert nulls, booleans and numbers. Other scalars, such as 007, no or a date, stay strings for the schema."""
    text = event.value.encode(errors="replace").decode()
    if event.style or event.tag:
        return text
    if text.lower() in KEYWORD_VALUES:
        return KEYWORD_VALUES[text.lower()]
    if INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if len(text) > 1 and text[0] in "“‘" and text[-1] in "”’":
        return text[1:-1]
    return float(text) if FLOAT_PATTERN.fullmatch(text) else text


class _EventReader:
    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.lines: dict[SettingKey, int] = {}
        self.anchors: dict[str | None, tuple[Any, int, int]] = {}
        self.size = 0
        self.max_depth = 0

    def read_document(self) -> Any:
        self.events: Iterator[Any] = yaml.parse(self.text, yaml.CBaseLoader)
        document = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.read_value(event, ())) is not None:
                if document is not None:
                    raise self.make_error(event, "a second document starts here. Keep one config in a file.")
                document = value
        return document

    def make_error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.name}:{_get_line_number(event)}: {message}")

    def check_limits(self, event: yaml.Event, value_count: int, depth: int) -> None:
        """Add `value_count` and `depth` to the running totals, and raise if a limit is exceeded."""
        self.size += value_count
        self.max_depth = max(self.max_depth, depth)
        if depth > MAX_YAML_DEPTH:
            raise self.make_error(event, f"this is nested too deeply. The limit is {MAX_YAML_DEPTH} levels.")
        if self.size > MAX_YAML_VALUES:
            raise self.make_error(event, f"the config is too large. The limit is {MAX_YAML_VALUES:,} values.")

    def read_value(self, event: Any, key: SettingKey) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.make_error(event, f"*{event.anchor} refers to no finished anchor. Quote it if it is text.")
            value, size, height = self.anchors[event.anchor]
            self.check_limits(event, size, len(key) + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.make_error(event, f"tags such as {event.tag} are not allowed. Remove it.")
        size_before = self.size
        max_depth_before = self.max_depth
        self.max_depth = 0
        self.check_limits(event, 1, len(key))
        if isinstance(event, yaml.ScalarEvent):
            value = _parse_scalar(event)
        else:
            value = self.read_sequence(key) if isinstance(event, yaml.SequenceStartEvent) else self.read_mapping(key)
        self.anchors[event.anchor] = (value, self.size - size_before, self.max_depth - len(key))
        self.max_depth = max(self.max_depth, max_depth_before)
        return value

    def read_sequence(self, key: SettingKey) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.lines[(*key, len(items))] = _get_line_number(event)
            items.append(self.read_value(event, (*key, len(items))))
        return items

    def read_mapping(self, key: SettingKey) -> dict[str, Any]:
        items: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.make_error(event, "a key must be a plain word.")
            name = normalize_key(event.value.encode(errors="replace").decode())
            if (*key, name) in self.lines:
                raise self.make_error(event, f"{name} is set twice, first on line {self.lines[*key, name]}. Keep one.")
            self.lines[*key, name] = _get_line_number(event)
            items[name] = self.read_value(next(self.events), (*key, name))
        return items.pop("<<") | items if isinstance(items.get("<<"), dict) else items


def dump_yaml(value: Any, inline: bool = False) -> str:
    """Serialize `value` so that `parse_yaml` reads it back. If `inline`, use flow style on one line."""
    style = True if inline else None
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=style, width=10**6)
    return text.removesuffix("...\n").strip() if inline else text


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `parse_yaml`, unlike PyYAML, would convert to another type, such as 1e3."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        needs_quotes = (
            text[:1] in tuple("0123456789+-.“‘") or text.lower() in ("true", "false", "null") or "\xa0" in text
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_text)
