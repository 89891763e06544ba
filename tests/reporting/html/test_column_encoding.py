import numpy as np
import pytest

from forecaster.reporting.html.column_encoding import encode_array
from tests.reporting.helpers import decode_column


@pytest.mark.parametrize("values", [[0, 255], [-1, 300], [0.5, np.nan], [0.1, 1e10 + 0.01], [np.inf], [2**24 + 1], []])
def test_column_encoding_is_lossless(values):
    np.testing.assert_array_equal(decode_column(encode_array(np.array(values))), values)
