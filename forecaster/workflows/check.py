"""Show how a config's data is read, without training."""

from dataclasses import dataclass

import numpy as np

from forecaster.config.load import ConfigLike, Overrides
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.data_checks import check_dataset, check_series_lengths
from forecaster.diagnostics.data_summary import DataSummary
from forecaster.diagnostics.outlier_notices import describe_anomalies
from forecaster.errors import format_count
from forecaster.ingestion.sources.files import DataLike
from forecaster.jobs.planning import make_plan
from forecaster.models.defaults import count_training_windows, get_training_horizon
from forecaster.reporting.html.notebook import build_check_view
from forecaster.splitting.origins import select_training_origins

MAX_DISPLAYED_WINDOWS = 3
MAX_DISPLAYED_VALUES = 6


@dataclass(frozen=True, repr=False)
class CheckResult:
    facts: DataSummary
    windows: list[str]
    """The first `MAX_DISPLAYED_WINDOWS` training windows, formatted as inputs → labels."""
    notices: list[str]
    settings: dict[str, object]

    def __repr__(self) -> str:
        return build_check_view(self.facts, self.windows, self.notices).to_text()

    def _repr_html_(self) -> str:
        return build_check_view(self.facts, self.windows, self.notices).to_html()


def check(config: ConfigLike, data: DataLike | None = None, *, overrides: Overrides = ()) -> CheckResult:
    """Read, validate and split a config's data, without training.

    Args:
        config: A YAML file or a dictionary.
        data: A DataFrame or a file that replaces the config's dataset.
        overrides: Settings to change, by dotted path.
    Returns:
        The data summary, sample windows, notices about the data, and the resolved settings.
    """
    plan = make_plan(config, data, overrides)
    experiment = plan.resolved
    panel = plan.panel
    fold = plan.fold
    summary = plan.data_summary
    anomaly_notices = describe_anomalies(plan.dataset, str(experiment.dataset) if data is None else data)
    notices = check_dataset(plan.dataset, experiment) + anomaly_notices
    windows = []
    if (window_experiment := experiment.longest_window_member).capabilities.uses_windows:
        fold = fold.extend_validation(experiment.extra_validation)
        window_description = (
            f"{format_count(window_experiment.n_steps, 'step')} in and {get_training_horizon(window_experiment):,} out"
        )
        window_count = count_training_windows(fold, window_experiment.min_window_steps)
        summary["Windows"] = f"{window_count:,} for training, of {window_description}"
        origins = select_training_origins(fold.keep_longest_series(), window_experiment, window_experiment.max_lead - 1)
        origins = origins[:MAX_DISPLAYED_WINDOWS]
        windows = [
            _format_window(panel, origins[index : index + 1], window_experiment) for index in range(len(origins))
        ]
        notices += check_series_lengths(panel, window_experiment.n_steps)
    return CheckResult(summary, windows, notices, experiment.apply_choices_to(plan.experiment).to_dict())


def _format_window(panel: Panel, origin: Origins, experiment: ResolvedExperiment) -> str:
    def format_values(steps: np.ndarray) -> str:
        cells = [
            " ".join(f"{value:g}" for value in row[:MAX_DISPLAYED_VALUES])
            for row in panel.get_future_targets(origin, steps)[0]
        ]
        cells = cells if len(cells) <= MAX_DISPLAYED_VALUES else [*cells[:2], "…", *cells[-3:]]
        return f"[{', '.join(cells)}]"

    input_steps = np.arange(max(1 - experiment.n_steps, -origin.rows[0]), 1)
    label_steps = np.arange(experiment.gap, experiment.max_lead) + 1
    series_prefix = f"{panel.ids[origin.series[0]]} " if experiment.series else ""
    origin_time = panel.format_time(origin.series[0], origin.rows[0])
    return f"{series_prefix}at {origin_time}: {format_values(input_steps)} → {format_values(label_steps)}"
