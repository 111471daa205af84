"""A real Ray cluster of two nodes that talks to nothing but loopback."""

import tempfile

import pytest

CPUS_PER_NODE = 2  # as Ray counts them: one for each worker


class TwoNodes:
    """Give `address` to `ray_address`. The head alone has room for CPUS_PER_NODE workers."""

    def __init__(self, cluster):
        self._cluster = cluster
        options = {"node_ip_address": "127.0.0.1", "num_cpus": CPUS_PER_NODE}
        cluster.add_node(include_dashboard=False, **options)
        self.second_node = cluster.add_node(**options)
        self.address = cluster.address

    def end_second_node(self):
        """Kills it without warning, as a pre-emption would."""
        self._cluster.remove_node(self.second_node, allow_graceful=False)


@pytest.fixture
def ray_cluster(monkeypatch):
    """Subprocesses that the test starts inherit the settings that they need to join."""
    # pytest's own folders make paths too long for Unix sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        for name, value in {
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Otherwise Ray swaps 127.0.0.1 for the address that has a route to the internet.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }.items():
            monkeypatch.setenv(name, value)
        ray = pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        # Even without a dashboard or usage statistics, that server asks the cloud providers'
        # metadata addresses where it runs. Actors do not need it.
        monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)

        cluster = Cluster(enable_token_auth=False)
        try:
            yield TwoNodes(cluster)
        finally:
            ray.shutdown()
            cluster.shutdown()
