"""The data schema: every decision about what a dataset's rows mean. It is inferred once and stored in the run."""

from dataclasses import asdict, dataclass, field
from typing import Any

from forecaster.config.schema import Experiment
from forecaster.config.sections import Read
from forecaster.core.annotations import Annotations
from forecaster.core.timeline import DAY, Timeline
from forecaster.ingestion.timestamps.time_format import TimeFormat

type Readings = dict[str, list[int]]


@dataclass(frozen=True)
class DataSchema:
    experiment: Experiment
    """The config, with the inferred time columns, time zone, frequency, categorical columns and `absent`."""
    timeline: Timeline
    explicit_read: Read
    """The `read` settings that the user gave. They bind every later file."""
    time_format: TimeFormat
    decimal: str | None
    """The decimal mark, or None while no text cell has had one."""
    source_grid: Timeline
    """The times at which a source row can be due. Events, such as orders, are due on every open day."""
    open_weekdays: list[int] = field(default_factory=lambda: list(range(7)))
    """The weekdays, from 0 for Monday, on which the source has rows."""
    core_hours: list[list[int] | None] | None = None
    """For events, by weekday: the times of day by which a whole day has started, and before which it has not ended."""
    max_pause: int = DAY
    """For events: a longer time between two exports of one day is a gap."""
    readings: Readings = field(default_factory=dict)
    """For each series of regular readings: the interval, the rows per time, and the closed slots of each weekday."""
    annotations: Annotations = field(default_factory=Annotations)

    @property
    def is_absent_zero(self) -> bool:
        return self.experiment.absent == "zero" and bool(self.experiment.time)

    @property
    def keeps_source_rows(self) -> bool:
        """Whether rows are merged before they become steps. Otherwise each row is a step."""
        return bool(self.experiment.aggregate or self.experiment.key)

    @property
    def counts_readings(self) -> bool:
        """Whether a step needs all of its series' regular readings."""
        return self.experiment.aggregate in ("sum", "mean") and not self.is_absent_zero

    @property
    def regular_ids(self) -> list[str]:
        """The series of regular readings."""
        return [name for name, reading in self.readings.items() if reading]

    def to_state(self) -> dict[str, Any]:
        """Return the content of schema.json. config.yaml holds `experiment`, and the panel holds `timeline`."""
        return {
            "read": self.explicit_read.get_non_null_settings(),
            "time_format": asdict(self.time_format),
            "decimal": self.decimal,
            "source_grid": self.source_grid.to_state(),
            "open_weekdays": self.open_weekdays,
            "core_hours": self.core_hours,
            "max_pause": self.max_pause,
            "readings": self.readings,
            **({"annotations": self.annotations.to_state()} if self.annotations else {}),
        }

    @staticmethod
    def from_state(state: dict[str, Any], experiment: Experiment, timeline: Timeline) -> DataSchema:
        return DataSchema(
            experiment,
            timeline,
            Read(**state["read"]),
            TimeFormat(**state["time_format"]),
            state["decimal"],
            Timeline.from_state(state["source_grid"]),
            list(state["open_weekdays"]),
            state["core_hours"],
            int(state["max_pause"]),
            dict(state["readings"]),
            Annotations.from_state(state["annotations"]) if "annotations" in state else Annotations(),
        )
