import pytest

import forecaster
from tests.helpers import make_weekly_series


@pytest.mark.parametrize("setting", [{"totals": [5]}, {"bounds": [3, 1]}, {"hierarchy": "kind"}], ids=str)
def test_inconsistent_settings_are_rejected(setting):
    with pytest.raises(forecaster.InputError, match=next(iter(setting))):
        forecaster.check({"target": "y"} | setting, make_weekly_series())
