"""The run directory. No other module depends on its file names."""

import datetime
import itertools
import json
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from forecaster.config.load import load_config
from forecaster.config.schema import Experiment
from forecaster.config.yaml_text import dump_yaml
from forecaster.core.alerts import ALERT_COLUMNS, ALERT_TEXT_COLUMNS
from forecaster.core.labels import restore_column_types
from forecaster.core.observations import SourceRows
from forecaster.core.overrides import Overrides
from forecaster.core.panel import Panel
from forecaster.errors import InputError
from forecaster.files import write_text
from forecaster.runs.data_chunks import merge_chunks, merge_source_chunks, split_into_chunks, split_source_rows
from forecaster.runs.migrations import FORMAT_VERSION, ArtifactName, migrate_artifact
from forecaster.runs.record import Record
from forecaster.runs.source_migration import FIRST_FORMAT_WITH_SCHEMA, derive_schema, derive_source_rows
from forecaster.storage import load_state, read_csv, save_state, write_csv

CORRUPTION_ERRORS = (
    FileNotFoundError,
    IsADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    RecursionError,
    zipfile.BadZipFile,
)
TEXT_COLUMNS = (
    "split",
    "series",
    "target",
    "origin",
    "time",
    "start",
    "end",
    "level",
    "member",
    "input",
    "kind",
    "usual",
    "message",
)
NUMBER_COLUMNS = ("step", "actual", "forecast")
OPTIONAL_TABLE_NAMES = ("totals", "trials", "importance", "effects", "alerts", "errors", "overrides")
FORECAST_TABLE_NAMES = ("predictions", "forecast", "totals")


class Run:
    """A run directory. Files are loaded lazily, and cached once read or written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables: dict[str, pd.DataFrame] = {}

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @classmethod
    def create(cls, runs_directory: Path, experiment: Experiment, **record_fields: Any) -> Run:
        """Create a run with status "running". The directory gets its final name only once the run can be resumed.

        Args:
            runs_directory: The parent directory.
            experiment: The config to store. Its name becomes part of the directory name.
            **record_fields: Initial values of `Record` fields.
        Returns:
            The new run.
        """
        now = datetime.datetime.now().astimezone()
        name = re.sub(r"[^\w.=-]+", "-", experiment.name or "").strip("-.").encode()[:120].decode(errors="ignore")
        staged_run = cls(runs_directory / f".new-{secrets.token_hex(6)}")
        try:
            staged_run.path.mkdir(parents=True)
            staged_run.write_config(experiment)
            staged_run.record = Record(format_version=FORMAT_VERSION, status="running", created=now)
            staged_run.update_record(**record_fields)
            return staged_run.move_to(runs_directory, f"{now:%Y%m%d-%H%M%S}-{name or 'run'}")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(runs_directory)) from error
        finally:
            shutil.rmtree(staged_run.path, ignore_errors=True)

    def move_to(self, runs_directory: Path, name: str) -> Run:
        """Move the run to `runs_directory / name`, with a numeric suffix if that exists, and return the moved run."""
        for attempt in itertools.count(1):
            path = runs_directory / f"{name}{f'-{attempt}' if attempt > 1 else ''}"
            try:
                if not os.path.lexists(path):
                    return Run(self.path.rename(path))
            except OSError:
                if not os.path.lexists(path):
                    raise
        raise AssertionError

    @classmethod
    def open(
        cls, where: str | os.PathLike[str], folder: str | os.PathLike[str] = "runs", finished: bool = True
    ) -> Self:
        """Open an existing run.

        Args:
            where: The run's path, its name in `folder`, or "latest".
            folder: The directory that contains the runs.
            finished: If true, require a finished run. If false, "latest" selects the latest unfinished run.
        Returns:
            The run.
        Raises:
            InputError: The run does not exist, is damaged, or is unfinished although `finished` is true.
        """
        path = Path(where)
        if str(where) == "latest" and not path.exists():
            return cls._open_latest(Path(folder), finished)
        run = cls(path if path.exists() or not (folder / path).exists() else folder / path)
        if not cls.is_run_directory(run.path):
            if (run.path / "config.yaml").exists() and (run.path / "metrics.json").exists():
                raise InputError(f"{where} is a damaged run: run.json is missing. Restore it, or train again.")
            raise InputError(f"{where} is not a run directory. Name one that `forecast train` wrote, or `latest`.")
        if (status := run.record.status) != "finished" and finished:
            remedy = run.record.error or f"Finish it with: forecast train --resume {where}"
            raise InputError(f"{where} is not a finished run; its status is {status}. {remedy}")
        return run

    @staticmethod
    def is_run_directory(path: Path) -> bool:
        return (path / "run.json").exists()

    @classmethod
    def list_run_directories(cls, runs_directory: Path) -> list[Path]:
        """Return the sorted paths of the runs in `runs_directory`."""
        return sorted(filter(cls.is_run_directory, runs_directory.glob("[0-9]*")))

    @classmethod
    def _open_latest(cls, runs_directory: Path, finished: bool) -> Self:
        runs = []
        for path in cls.list_run_directories(runs_directory):
            with suppress(InputError, PermissionError):
                if ((run := cls.open(path, finished=False)).record.status == "finished") == finished:
                    runs.append(run)
        if not runs:
            status_label = "finished" if finished else "unfinished"
            raise InputError(f"There is no {status_label} run in {runs_directory}. Train one, or pass --runs-dir.")
        return max(runs, key=lambda run: run.record.created)

    @contextmanager
    def translate_read_errors(self, file_name: str) -> Iterator[None]:
        """Convert `CORRUPTION_ERRORS` in the block to an `InputError` that reports `file_name` as damaged.

        Other system errors, such as a full disk or a denied permission, say nothing of the run, and pass.
        """
        try:
            yield
        except CORRUPTION_ERRORS as error:
            reason = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
            raise InputError(
                f"{self.path} is a damaged run: {file_name} {reason}. Restore it, or train again.", code="damaged_run"
            ) from error

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold an exclusive lock on the run. The operating system releases it if the process dies.

        Raises:
            InputError: Another process holds the lock.
        """
        from filelock import FileLock, Timeout

        try:
            with FileLock(self._get_writable_path("checkpoint", "lock"), blocking=False):
                yield
        except Timeout:
            raise InputError(f"{self.path} is being trained by another process. Wait for it, or stop it.") from None

    @cached_property
    def record(self) -> Record:
        stored = self._read_json("run.json")
        with self.translate_read_errors("run.json"):
            if (version := int(stored["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, from a newer forecaster; this one reads up to "
                    f"{FORMAT_VERSION}. Upgrade forecaster to open it."
                )
            return Record.model_validate(migrate_artifact("record", version, stored))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        metrics = self._read_json("metrics.json")
        with self.translate_read_errors("metrics.json"):
            return metrics | {section: dict(metrics[section]) for section in ("val", "test", "baselines")}

    @cached_property
    def experiment(self) -> Experiment:
        try:
            return load_config(self.path / "config.yaml", migrate=self.migrate_config).experiment
        except InputError as error:
            raise InputError(
                f"{self.path} is a damaged run, or needs a model that is not installed:", *error.args
            ) from None

    def migrate_config(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return `settings` with the defaults of the release that wrote this run made explicit."""
        with self.translate_read_errors("config.yaml"):
            return migrate_artifact("config", self.record.format_version, settings)

    @classmethod
    def from_config_path(cls, config: object) -> Run | None:
        """Return the run whose config.yaml is at the path `config`, or None if `config` is anything else."""
        if (
            isinstance(config, str | os.PathLike)
            and Path(config).name == "config.yaml"
            and cls.is_run_directory(Path(config).parent)
        ):
            return cls(Path(config).parent)
        return None

    @cached_property
    def panel(self) -> Panel:
        """The stored data: all rows, or only the recent rows of a large dataset."""
        with self.translate_read_errors("data.npz"):
            state = self._load_artifact("data")
            return Panel.from_state(merge_chunks(state, self._load_chunk) if "pieces" in state else state)

    @cached_property
    def schema_state(self) -> dict[str, Any]:
        """The stored data schema, as `DataSchema.to_state` gives it."""
        if self.record.format_version >= FIRST_FORMAT_WITH_SCHEMA:
            return self._read_json("schema.json")
        with self.translate_read_errors("data.npz"):
            return derive_schema(self._load_artifact("data"), self.experiment.read.model_dump(), self.record.request)

    @cached_property
    def source_rows(self) -> SourceRows:
        """The time that exports have covered and, with `aggregate` or `key`, the latest source rows."""
        if self.record.format_version >= FIRST_FORMAT_WITH_SCHEMA:
            with self.translate_read_errors("source.npz"):
                return merge_source_chunks(self._load_artifact("source"), self._load_chunk)
        with self.translate_read_errors("data.npz"):
            return derive_source_rows(self._load_artifact("data"))

    def _load_chunk(self, chunk_hash: str) -> dict[str, Any]:
        with self.translate_read_errors("a file in data/"):
            return load_state(self.path / "data" / f"{int(chunk_hash, 16):032x}.npz")

    @cached_property
    def metric_scales(self) -> tuple[list[str], np.ndarray]:
        """The series ids, and the denominators of MASE and RMSSE with shape [2, series, target]."""
        with self.translate_read_errors("scales.npz"):
            state = self._load_artifact("scales")
            return state["ids"], state["scale"]

    @contextmanager
    def open_model_state(self) -> Iterator[dict[str, Any]]:
        """Yield the migrated model state. An error while the block restores it is reported as a damaged model.npz."""
        with self.translate_read_errors("model.npz"):
            yield self._load_artifact("model")

    def read_table(self, name: str) -> pd.DataFrame:
        """Return the cached table `name`, with times as text.

        The tables of `OPTIONAL_TABLE_NAMES` are empty if absent.
        """
        if name not in self._tables:
            if name in OPTIONAL_TABLE_NAMES and not (self.path / f"{name}.csv").exists():
                return pd.DataFrame()
            self._tables[name] = self._read_table_file(name)
        return self._tables[name]

    def read_predictions(self, split: str) -> pd.DataFrame:
        """Read the rows of the predictions that belong to `split`, bypassing the cache."""
        return self._read_table_file("predictions", ("split", split))

    def get_table_path(self, name: str) -> Path:
        """Return the file of the table `name`. Only predictions may be Parquet."""
        return self.path / f"{name}.{self.record.predictions_format if name == 'predictions' else 'csv'}"

    def _read_table_file(self, name: str, row_filter: tuple[str, str] | None = None) -> pd.DataFrame:
        path = self.get_table_path(name)
        with self.translate_read_errors(path.name):
            key_columns = (
                [key for key in self.experiment.key_columns if key not in NUMBER_COLUMNS]
                if name in FORECAST_TABLE_NAMES
                else []
            )
            if path.suffix == ".parquet":
                from forecaster.runs.parquet_tables import read_parquet

                frame, row_count = read_parquet(path, row_filter)
            else:
                frame, row_count = read_csv(path, (*TEXT_COLUMNS, *key_columns), row_filter)
            if name == "predictions" and (
                row_count != self.record.rows or np.isnan(frame["forecast"].to_numpy(float)).any()
            ):
                raise ValueError("rows are missing")
        return frame

    @property
    def predictions(self) -> pd.DataFrame:
        return restore_column_types(self.read_table("predictions"), self.panel)

    @property
    def forecast(self) -> pd.DataFrame:
        return restore_column_types(self.read_table("forecast"), self.panel)

    @property
    def totals(self) -> pd.DataFrame:
        table = self.read_table("totals")
        return restore_column_types(table, self.panel) if len(table.columns) else table

    @property
    def history(self) -> pd.DataFrame:
        return self.read_table("history")

    @property
    def alerts(self) -> pd.DataFrame:
        """What is unusual in the rows that this run added. A run of format 1 or 2 has none."""
        return self.read_table("alerts").reindex(columns=ALERT_COLUMNS).astype(dict.fromkeys(ALERT_TEXT_COLUMNS, "str"))

    @property
    def overrides(self) -> Overrides:
        with self.translate_read_errors("overrides.csv"):
            return Overrides.from_table(self.read_table("overrides"))

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def tensorboard_path(self) -> Path:
        return self._get_writable_path("tensorboard")

    def get_plot_path(self, name: str) -> Path:
        return self._get_writable_path("plots", f"{re.sub(r'[^A-Za-z0-9-]+', '-', name)}.png")

    def update_record(self, **changes: Any) -> None:
        record = self.record.model_copy(update=changes)
        self._write_json("run.json", record.model_dump(mode="json", exclude_none=True))
        self.record = record

    def restart(self, experiment: Experiment) -> None:
        """Mark an unfinished run as running with the config `experiment`. Later writes use the current format."""
        self.write_config(experiment)
        self.update_record(format_version=FORMAT_VERSION, status="running", error=None)

    def write_config(self, experiment: Experiment) -> None:
        write_text(self.path / "config.yaml", dump_yaml(experiment.to_dict()))
        self.experiment = experiment

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self._write_json("metrics.json", metrics)
        self.metrics = metrics

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        if (path := self.get_table_path(name)).suffix == ".parquet":
            from forecaster.runs.parquet_tables import write_parquet

            write_parquet(frame, path)
        else:
            write_csv(frame, path)
        self._tables[name] = frame

    def write_model(
        self,
        state: dict[str, Any],
        description: str,
        panel: Panel,
        metric_scales: np.ndarray,
        parent: Run | None = None,
    ) -> None:
        """Store a fitted model with its data.

        Args:
            state: The model's state.
            description: The text of model.txt.
            panel: The data to store.
            metric_scales: The denominators of MASE and RMSSE, shape [2, series, target].
            parent: The run that this one updates. Its unchanged files are hard-linked, so that each directory stays
                self-contained.
        """
        is_parent_format_current = parent and parent.record.format_version == FORMAT_VERSION
        panel_state, chunks = split_into_chunks(panel) if parent else (panel.to_state(), {})
        self._link_or_save_state(
            state, parent if is_parent_format_current and not self.record.is_refitted else None, "model.npz"
        )
        for chunk_hash, chunk in chunks.items():
            self._link_or_save_state(chunk, parent, "data", f"{chunk_hash}.npz")
        save_state(self.path / "data.npz", panel_state)
        save_state(self.path / "scales.npz", {"ids": panel.ids, "scale": metric_scales})
        write_text(self.path / "model.txt", description)
        self.panel = panel
        self.metric_scales = (panel.ids, metric_scales)

    def write_source(self, schema_state: dict[str, Any], source_rows: SourceRows, parent: Run | None = None) -> None:
        """Store what later merges need. Chunks that `parent` has too are hard-linked."""
        source_state, chunks = split_source_rows(source_rows)
        for chunk_hash, chunk in chunks.items():
            self._link_or_save_state(chunk, parent, "data", f"{chunk_hash}.npz")
        save_state(self.path / "source.npz", source_state)
        self._write_json("schema.json", schema_state)
        self.schema_state = schema_state
        self.source_rows = source_rows

    def _link_or_save_state(self, state: dict[str, Any], link_source: Run | None, *path_parts: str) -> None:
        """Hard-link the identical file of `link_source`, or save `state` if that is absent or links are unsupported."""
        path = self._get_writable_path(*path_parts)
        path.parent.mkdir(exist_ok=True)
        with suppress(OSError):
            if link_source:
                return os.link(link_source._get_writable_path(*path_parts), path)
        save_state(path, state)

    def write_checkpoint(self, scope: str, state: dict[str, Any]) -> None:
        save_state(self._get_checkpoint_path(scope), state)

    def read_checkpoint(self, scope: str) -> dict[str, Any] | None:
        """Return the checkpoint of `scope`, or None if it is missing or unreadable; its work is then redone."""
        with suppress(InputError, OSError), self.translate_read_errors("checkpoint"):
            return load_state(self._get_checkpoint_path(scope))
        return None

    def finish(self, **changes: Any) -> None:
        """Mark the run as finished, apply `changes` to its record, and delete checkpoints and temporary files."""
        self.update_record(status="finished", **changes)
        shutil.rmtree(self.path / "checkpoint", ignore_errors=True)
        for temporary_file in self.path.rglob(".partial-*"):
            temporary_file.unlink()

    def _get_checkpoint_path(self, scope: str) -> Path:
        return self._get_writable_path("checkpoint", f"{re.sub(r'[^A-Za-z0-9]+', '-', scope) or 'model'}.npz")

    def _get_writable_path(self, *path_parts: str) -> Path:
        """Join `path_parts` to the run directory. Symbolic links are rejected, since they could point outside it."""
        path = self.path
        for part in path_parts:
            if (path := path / part).is_symlink():
                raise InputError(f"{path} is a link, and writing through a symbolic link is not allowed. Remove it.")
        return path

    def _load_artifact(self, name: ArtifactName) -> dict[str, Any]:
        return migrate_artifact(name, self.record.format_version, load_state(self.path / f"{name}.npz"))

    def _read_json(self, name: str) -> dict[str, Any]:
        with self.translate_read_errors(name):
            return dict(json.loads((self.path / name).read_bytes()))

    def _write_json(self, name: str, content: dict[str, Any]) -> None:
        write_text(self.path / name, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
