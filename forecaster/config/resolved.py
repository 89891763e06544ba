"""An experiment with every setting resolved. Models receive it and never modify it."""

from pydantic import Field

from forecaster.config.load import validate_settings
from forecaster.config.metrics import PointStatistic
from forecaster.config.registry import get_model_entry
from forecaster.config.schema import Experiment
from forecaster.config.sections import Covariates, Cycle
from forecaster.config.training import (
    MEDIAN_LOSSES,
    Loss,
    OptimizerName,
    PrecisionName,
    RefitName,
    ScheduleName,
    Training,
    TransformName,
)


class ResolvedTraining(Training):
    """A setting that is still None is disabled: no limit on time, gradient norm or batches, and no padded windows."""

    epochs: int = Field(1, ge=1)
    batch_size: int = Field(1, ge=1)
    optimizer: OptimizerName = "adam"
    learning_rate: float = 1e-3
    loss: Loss = "mse"
    shuffle: bool = True
    schedule: ScheduleName = "constant"
    weight_decay: float = 0.0
    weight_averaging: float = 0.0
    refit: RefitName = "afresh"
    precision: PrecisionName = "auto"


class ResolvedCovariates(Covariates):
    calendar: list[Cycle] = Field([])
    like_days: bool = False
    normalizes_holiday_names: bool = True
    """False in models from runs of formats 1 and 2, which were fitted on names with suffixes such as "(estimated)"."""


class ResolvedExperiment(Experiment):
    """An experiment with every setting resolved. A setting that the model ignores has its neutral value."""

    season: int = Field(1, ge=1)
    cycles: list[int] = Field([])
    point: PointStatistic = "mean"
    n_steps: int = Field(1, ge=1)
    transform: TransformName = "none"
    covariates: ResolvedCovariates = Field({}, validate_default=True)
    training: ResolvedTraining = Field({}, validate_default=True)
    renews: bool = False
    """Whether the model is refitted periodically as new rows arrive."""
    members: tuple[ResolvedExperiment, ...] = Field((), exclude=True)
    extra_validation: int = Field(0, exclude=True)
    """The number of final training steps per series that the model also uses for validation."""

    @staticmethod
    def from_experiment(experiment: Experiment) -> ResolvedExperiment:
        return validate_settings(experiment.to_dict(), ResolvedExperiment)

    @property
    def min_window_steps(self) -> int:
        """The minimum number of unpadded rows in a training window."""
        return min(self.training.min_steps or self.n_steps, self.n_steps)

    @property
    def fits_mean_and_median(self) -> bool:
        """Whether the model must learn a mean in addition to the median that its loss targets."""
        return self.needs_mean and self.training.loss in MEDIAN_LOSSES

    @property
    def longest_window_member(self) -> ResolvedExperiment:
        """The nested member with the largest `n_steps`, or `self` if there are no members."""
        return max(
            (member.longest_window_member for member in self.members), key=lambda member: member.n_steps, default=self
        )

    def apply_choices_to(self, request: Experiment) -> Experiment:
        """Return `request` with the resolved settings of its top-level model, as a config that reproduces the run."""
        entry = get_model_entry(request.model)
        request = request.copy_with_changes(point=self.point, cycles=self.cycles, cumulative=self.cumulative)
        if entry.is_network:
            request = request.copy_with_changes(
                model=self.model, training=Training(**self.training.get_non_null_settings())
            )
        if entry.capabilities.uses_windows:
            covariates = request.covariates.copy_with_defaults(calendar=self.covariates.calendar or None)
            request = request.copy_with_changes(n_steps=self.n_steps, covariates=covariates)
        return request
