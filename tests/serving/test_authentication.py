import pytest

from forecaster.errors import InputError
from forecaster.serving.authentication import read_access_token


def test_only_loopback_hosts_need_no_token():
    for host in ("127.0.0.1", "::1", "localhost"):
        assert read_access_token(host, {}) is None
    for host in ("0.0.0.0", "::", "", "localhost.invalid"):
        assert read_access_token(host, {"FORECASTER_TOKEN": "secret\n"}) == "secret"
        with pytest.raises(InputError, match="FORECASTER_TOKEN"):
            read_access_token(host, {"FORECASTER_TOKEN": " "})
