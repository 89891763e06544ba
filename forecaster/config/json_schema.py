"""The config's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from forecaster.config.fields import Section
from forecaster.config.registry import get_model_entries
from forecaster.config.schema import Experiment

MODEL_REFERENCE = {"$ref": "#/$defs/Model"}


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a config, including the options of every installed model."""
    sections: list[type[Section]] = [Experiment, *(entry.options for entry in get_model_entries().values())]
    refs, schema = models_json_schema([(section, "validation") for section in dict.fromkeys(sections)])
    definitions = schema["$defs"]
    for definition in definitions.values():
        for field in definition.get("properties", {}).values():
            if field.pop("$comment", None) == "model":
                field.update(MODEL_REFERENCE)
    conditions = [
        {"if": {"properties": {"type": {"const": name}}}, "then": refs[entry.options, "validation"]}
        for name, entry in get_model_entries().items()
    ]
    name_schema = {"enum": list(get_model_entries())}
    section = {"type": "object", "required": ["type"], "properties": {"type": name_schema}, "allOf": conditions}
    definitions["Model"] = {"anyOf": [name_schema, section]}
    # The shorthand forms that `expand_shorthand` accepts.
    definitions["Member"] = {"anyOf": [MODEL_REFERENCE, definitions["Member"]]}
    definitions["Layer"] = {"anyOf": [{"type": "string"}, definitions["Layer"], {"type": "object", "maxProperties": 1}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Experiment"),
        "$defs": definitions,
    }
