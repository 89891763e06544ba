"""An alert: something unusual in the data, which is reported and left unchanged."""

from dataclasses import dataclass
from typing import Literal, get_args

AlertKind = Literal[
    "outlier",
    "level_shift",
    "constant_run",
    "missing_data",
    "out_of_bounds",
    "revision",
    "no_forecast",
    "extrapolation",
    "drift",
]
ALERT_KINDS: tuple[AlertKind, ...] = get_args(AlertKind)
ALERT_COLUMNS = ["series", "target", "time", "kind", "actual", "expected", "message"]
ALERT_TEXT_COLUMNS = [name for name in ALERT_COLUMNS if name not in ("actual", "expected")]


@dataclass(frozen=True)
class Alert:
    """One row of alerts.csv. `series` and `target` are empty where the alert concerns a whole export."""

    series: str
    target: str
    time: str
    kind: AlertKind
    actual: float | None
    expected: float | None
    message: str
    step_count: int = 1
    """The steps that are affected, by which its cost is multiplied."""

    @staticmethod
    def from_export(kind: AlertKind, time: str, message: str) -> Alert:
        """Return an alert about a whole export."""
        return Alert("", "", time, kind, None, None, message)
