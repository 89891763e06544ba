"""List the model registry."""

from __future__ import annotations  # So that `inspect.signature` needs no slow import.

from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from forecaster.config.registry import get_model_entries

if TYPE_CHECKING:
    import pandas as pd


def describe_models() -> list[dict[str, Any]]:
    """Return one JSON-serializable description per registered model, including its options."""

    def describe_options(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: {"default": to_jsonable_python(field.default), "description": field.description}
            for name, field in fields.items()
            if name != "type"
        }

    return [
        {
            "name": name,
            "summary": entry.summary,
            "covariates": bool(entry.capabilities.covariates) or entry.capabilities.has_members,
            "network": entry.is_network,
            "options": describe_options(entry.options.model_fields),
        }
        for name, entry in get_model_entries().items()
    ]


def list_models() -> pd.DataFrame:
    """Return one row per model, with its options and their defaults."""
    import pandas as pd

    return pd.DataFrame(describe_models())
