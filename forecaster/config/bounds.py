"""The `bounds` setting: a pair of limits for all targets, or a pair for each."""

import math
from collections.abc import Iterator
from typing import Annotated

from forecaster.config.fields import make_validator
from forecaster.errors import suggest_choice, truncate_text

BoundPair = list[float | str | None]
"""The lower and the upper bound. Each is a number, the name of a future covariate, or None."""


def _parse_bound(value: object) -> float | str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f'has "{truncate_text(value)}". Give a number, the name of a future covariate, or null.')
    try:
        number = float(value)
    except ValueError:
        return str(value)
    if not math.isfinite(number):
        raise ValueError(f"has {value}, which is not a finite number. Use null for no bound.")
    return number


def _parse_pair(value: object) -> BoundPair:
    if isinstance(value, list | tuple) and len(value) == 2:
        lower, upper = map(_parse_bound, value)
        if not (isinstance(lower, float) and isinstance(upper, float) and lower >= upper):
            return [lower, upper]
    raise ValueError("needs a lower bound and a greater upper bound, such as [0, 100] or [0, null].")


def _parse_bounds(value: object) -> object:
    if isinstance(value, dict):
        return {str(target): _parse_pair(pair) for target, pair in value.items()}
    return _parse_pair(value)


BoundsSetting = Annotated[
    BoundPair | dict[str, BoundPair], make_validator(_parse_bounds, BoundPair | dict[str, BoundPair])
]


def find_bound_problems(
    bounds: BoundPair | dict[str, BoundPair], targets: list[str], future_covariates: list[str], non_negative: bool
) -> Iterator[str]:
    """Yield a message for each conflict between `bounds` and the other settings."""
    for name in bounds if isinstance(bounds, dict) else ():
        if name not in targets:
            yield f'has "{truncate_text(name)}", which is not a target. {suggest_choice(name, targets)}'
    for lower, upper in bounds.values() if isinstance(bounds, dict) else [bounds]:
        for name in (end for end in (lower, upper) if isinstance(end, str) and end not in future_covariates):
            yield f'has "{truncate_text(name)}", which is not a number. If it is a column, add it to covariates.future.'
        if non_negative and isinstance(lower, float) and lower < 0:
            yield "goes below 0, which non_negative rules out. Keep one of them."
