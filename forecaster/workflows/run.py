"""The public `Run`: the stored run, plus methods that depend on higher layers."""

from __future__ import annotations  # So that `inspect.signature` needs no slow import.

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from forecaster.errors import InputError
from forecaster.reporting.html.notebook import build_run_view, format_primary_score
from forecaster.runs import run as stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NameSelection = str | int | Iterable[str | int] | None


class Run(stored.Run):
    """A run directory, with its `metrics`, `predictions`, `forecast`, `history` and `experiment`."""

    @classmethod
    def from_stored_run(cls, run: stored.Run) -> Self:
        """Convert `run` to the public class, keeping its cached attributes."""
        public_run = cls(run.path)
        vars(public_run).update(vars(run))
        return public_run

    def plot(self, kind: str = "forecast", *, series: NameSelection = None, target: NameSelection = None) -> Figure:
        """Draw one of the run's charts.

        Args:
            kind: "forecast", "predictions" or "loss".
            series: A series id, or a list of ids.
            target: A target name, or a list of names.
        Returns:
            A matplotlib figure.
        """
        from forecaster.reporting.charts.figures import build_run_figure

        return build_run_figure(self, kind, series, target)

    def keras_model(self) -> Any:
        """Return the standalone `keras.Model` that `export` writes. Its inputs and outputs are in the data's units."""
        from forecaster.pipeline.model_export.exporter import build_standalone_keras_model

        return build_standalone_keras_model(self)

    def __repr__(self) -> str:
        try:
            return f"<Run {str(self.path)!r}: {self.experiment.model.label}, {format_primary_score(self)}>"
        except InputError:
            return f"<Run {str(self.path)!r}: cannot be read>"

    def _repr_html_(self) -> str | None:
        try:
            return build_run_view(self).to_html()
        except InputError:
            return None
