"""The options of every command that takes new rows."""

from dataclasses import dataclass
from typing import cast, get_args

from forecaster.config.schema import Experiment, MergeName
from forecaster.errors import InputError, suggest_choice


@dataclass(frozen=True)
class MergeOptions:
    merge: str | None = None
    """Replaces the config's `merge`."""
    as_of: object = None
    """The last time that the new rows cover."""
    accept: bool = False
    """Whether to skip the validation."""
    reloads_tables: bool = False
    """Whether the `lifecycle` and `covariates.events` tables are read again."""

    def parse_strategy(self, experiment: Experiment) -> MergeName | None:
        """Return `merge` in its standard spelling. Raise `InputError` if it is unknown, or `experiment` forbids it."""
        name = self.merge and self.merge.lower().replace("-", "_")
        if name and name not in get_args(MergeName):
            remedy = suggest_choice(name, get_args(MergeName))
            raise InputError(f'--merge is "{self.merge}".', code="invalid_option", remedy=remedy)
        if name == "upsert" and not experiment.has_row_identity:
            remedy = "Train with `key`, or pass --merge append or replace_range."
            raise InputError("--merge upsert needs a key, and the run has none.", code="invalid_option", remedy=remedy)
        return cast(MergeName | None, name or None)
