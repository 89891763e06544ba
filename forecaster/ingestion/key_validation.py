"""The validator's checks that `key` identifies a row across exports."""

from collections.abc import Iterator

from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.base.heuristics import MAJORITY, MIN_EVIDENCE_ROWS, MIN_PATTERN_LENGTH, RARE_SHARE
from forecaster.ingestion.merge import KeyMatches


def check_keys(matches: KeyMatches) -> Iterator[InputError]:
    """Refuse keys that are reused for other rows, and rows that are repeated under other keys."""
    if matches.moved_count >= MIN_EVIDENCE_ROWS and matches.moved_count > MAJORITY * matches.repeated_count:
        yield InputError(
            f'{matches.moved_count:,} keys, such as "{truncate_text(matches.moved_example)}", were used before at '
            "another time or in another series, so `key` does not identify a row.",
            code="duplicate_key",
            setting="key",
            remedy="Add the store or the date to `key`. If the rows are corrections, merge them with replace_range.",
        )
    elif (
        matches.unmatched_count >= MIN_EVIDENCE_ROWS
        and matches.unmatched_time_count >= MIN_PATTERN_LENGTH
        and matches.unrepeated_count < RARE_SHARE * matches.unmatched_count
    ):
        yield InputError(
            f"The new rows repeat {matches.unmatched_count:,} stored ones under other keys, as when ids lose leading "
            "zeros.",
            code="changed_key",
            setting="merge",
            remedy="Pass --merge replace_range if they are the same rows, or --merge append if they are further ones.",
        )
