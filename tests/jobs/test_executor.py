"""The Ray executor. `.ci/run` installs the `cluster` extra and runs these tests."""

import secrets
import socket
import tempfile
import threading
import time

import pandas as pd
import pytest

import forecaster
from tests.helpers import TINY_MLP_SETTINGS, make_weekly_series

pytestmark = pytest.mark.external


def test_cluster_retries_a_killed_worker_and_matches_local_results(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Binds to loopback.
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))  # Otherwise Ray writes one to $HOME.
    import psutil
    from ray.cluster_utils import Cluster

    def stop_busy_worker():
        while not killed_pids and not done.is_set():
            for process in psutil.Process().children(recursive=True):
                # Ray puts the name of the running function in the process title.
                title = " ".join(process.as_dict(["cmdline"])["cmdline"] or []) if process.is_running() else ""
                if "_call_with_panels" in title:
                    time.sleep(1)
                    process.kill()
                    return killed_pids.append(process.pid)
            time.sleep(0.1)

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    config = TINY_MLP_SETTINGS | {"target": "y", "backtest": {"folds": 4}}
    killed_pids = []
    done = threading.Event()
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        monkeypatch.setenv("RAY_TMPDIR", directory)
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            cluster.wait_for_nodes()
            threading.Thread(target=stop_busy_worker).start()
            remote = forecaster.backtest(config, make_weekly_series(), cluster=cluster.address)
        finally:
            done.set()
            cluster.shutdown()
    assert killed_pids
    pd.testing.assert_frame_equal(remote.predictions, forecaster.backtest(config, make_weekly_series()).predictions)


@pytest.mark.parametrize("is_listening", [False, True])
def test_unreachable_cluster_is_rejected(is_listening, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(16))
    with socket.socket() as local_socket:
        local_socket.bind(("127.0.0.1", 0))
        if is_listening:
            local_socket.listen()
        with pytest.raises(forecaster.InputError, match="No Ray cluster answers"):
            forecaster.train(
                {"target": "y", "model": "naive"},
                make_weekly_series(),
                cluster=f"127.0.0.1:{local_socket.getsockname()[1]}",
            )
