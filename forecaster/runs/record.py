"""The schema of `run.json`."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

RunKind = Literal["train", "backtest", "tune", "final", "update"]
RunStatus = Literal["running", "interrupted", "failed", "finished"]


class BestTrialRecord(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    trial: int
    metric: str
    value: float
    settings: dict[str, Any]
    space: dict[str, Any] = {}
    """The list or range that was searched for each setting. Empty in a run of format 1 or 2."""


class Record(BaseModel):
    """The metadata of a run. Adding a field with a default requires no new format version."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: int
    status: RunStatus
    created: AwareDatetime
    kind: RunKind = "train"
    name: str | None = None
    seed: int = 0
    data_hash: str = ""
    versions: dict[str, str] = {}
    request: dict[str, Any] = {}
    """The config as the user gave it, before any setting was inferred from the data."""
    source: str | None = None
    """The run that this one was derived from."""
    data: dict[str, str] = {}
    notices: list[str] = []
    error: str | None = None
    tuned: BestTrialRecord | None = None

    # The remaining fields are set when the run finishes.
    choices: list[str] = []
    findings: list[str] = []
    scored_hash: str | None = None
    """Equal for runs that were scored on the same rows."""
    code_hash: str = ""
    """A hash of the network from a user-defined build function, and of the output of a user-defined loss."""
    unseen_from: int = 0
    """The timeline position after the last row that was used for fitting or model selection."""
    calibrated: bool | None = None
    rows: int = 0
    """The row count of the predictions."""
    predictions_format: Literal["csv", "parquet"] = "csv"
    holds_all_rows: bool = True
    rows_left_out: int = 0
    """The number of data rows that precede those stored in the run."""
    dataset_file: tuple[int, str] | None = None
    """The size and SHA-256 of the file that contains the omitted rows."""
    expected: list[float | None] = []
    """The MASE per forecast step, from the last evaluation during training."""
    errors: list[tuple[float, float]] = []
    """(observed MASE, expected MASE) for the most recently forecast steps."""
    account: list[str] = []
    """Sentences that describe the accuracy of the previous forecast."""
    is_refitted: bool = False
    needs_refit: bool = False
    new_rows: str | None = None
    """The file that was merged into the rows of the source run."""
    accepts: bool = False
    """Whether the new rows were accepted without validation."""
    merge: str | None = None
    as_of: str | None = None
    """These two are the options with which the new rows were merged."""
    timings: dict[str, float] = {}
