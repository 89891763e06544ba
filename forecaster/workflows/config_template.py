"""Renders the config that `init` writes: each setting with its reason, and alternatives as comments."""

from dataclasses import dataclass, field
from typing import Any

from forecaster.config.yaml_text import dump_yaml

KEY_ORDER = [
    *("dataset", "read", "wide", "target", "time", "frequency", "timezone", "series"),
    *("aggregate", "key", "merge", "absent", "missing_values", "accept", "horizon", "quantiles", "model"),
]
COVARIATE_COMMENTS = {
    "past": "known up to now",
    "future": "known ahead, such as prices and promotions",
    "static": "one value for each series",
}


@dataclass
class ConfigTemplate:
    settings: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    alternatives: list[tuple[str, object, str]] = field(default_factory=list)
    """The key, value and reason of each setting that is written as a comment."""
    covariates: dict[str, list[str]] = field(default_factory=dict)
    enables_future_covariates: bool = False
    """Whether `covariates.future` is written as a setting. The other roles are always comments."""

    def set_value(self, key: str, value: object, reason: str) -> None:
        self.settings[key] = value
        self.comments[key] = reason

    def add_alternative(self, key: str, value: object, reason: str) -> None:
        self.alternatives.append((key, value, reason))

    def render_yaml(self) -> str:
        lines = []
        for key in dict.fromkeys([*KEY_ORDER, *self.settings]):
            if self.settings.get(key, []) != []:
                lines.append(_format_line(key, self.settings[key], self.comments[key]))
            lines += [
                _format_line(key, value, reason, "# ") for name, value, reason in self.alternatives if name == key
            ]
        if any(self.covariates.values()):
            lines += ["", "# To use other columns, remove the # marks below, and check where each belongs."]
            lines.append("covariates:" if self.enables_future_covariates else "# covariates:")
            for role, names in self.covariates.items():
                prefix = "  " if role == "future" and self.enables_future_covariates else "#   "
                lines.append(f"{prefix}{_format_line(role, names, COVARIATE_COMMENTS[role])}")
        return "\n".join(lines) + "\n"


def _format_line(key: str, value: object, comment: str, prefix: str = "") -> str:
    value = value[0] if isinstance(value, list) and len(value) == 1 and key in ("time", "series") else value
    # A column name may contain a line break, which would end the comment.
    return f"{f'{prefix}{key}: {dump_yaml(value, inline=True)}':<32} # {' '.join(comment.split())}"
