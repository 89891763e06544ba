"""The shares and sample sizes that all inference and validation use."""

import numpy as np

MAJORITY = 0.5
"""What more than this share of cells, rows or series have is the rule, so the others can be reported as errors."""
RARE_SHARE = 0.1
"""A smaller share of cells, rows or weeks is an exception, such as a typing error or a special Sunday opening."""
NEARLY_ALL = 1 - RARE_SHARE
"""The share that a pattern needs when a weaker match could be chance."""
MIN_PATTERN_LENGTH = 3
"""Any two values are evenly spaced, and an outage can span two weeks, so a pattern takes three."""
MIN_EVIDENCE_ROWS = 20
"""A shorter series can be regular, or of a narrow range, by chance."""
UNUSUAL_GAP_FACTOR = 2
"""Times the longest earlier gap. Chance often exceeds that gap a little, and seldom doubles it."""
MAX_STEPS_PER_ROW = 50
"""A sparser grid is only the resolution of the clock, and costs far more memory than its rows justify."""
SAMPLE_CELLS = 60
"""Enough cells to tell a column's kind, and few enough to test every column of a wide table."""
SAMPLE_ROWS = 300_000
"""Enough rows to find the usual step. More would only cost time."""


def is_majority(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask) > MAJORITY * len(mask))


def is_nearly_all(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask) >= NEARLY_ALL * len(mask))


def find_mode(values: np.ndarray) -> int:
    """Return the most frequent value. The stride of the sample is odd, so that it does not alias with a cycle."""
    distinct, counts = np.unique(values[:: len(values) // SAMPLE_ROWS | 1], return_counts=True)
    return int(distinct[np.argmax(counts)])
