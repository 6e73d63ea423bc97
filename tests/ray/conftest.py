"""A Ray cluster of two nodes that talks to nothing but 127.0.0.1."""

import os
import tempfile

import pytest

# Ray reads these when it is imported. The last makes it take the loopback address as its own.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)

import ray
from ray._private.accelerators import get_all_accelerator_resource_names
from ray.cluster_utils import Cluster


class TwoNodes(Cluster):
    """The head has two CPUs, and the worker three."""

    def __init__(self):
        super().__init__(enable_token_auth=False)
        self.add(num_cpus=2, include_dashboard=False, no_monitor=True)
        self.worker = self.add(num_cpus=3)

    def add(self, **arguments):
        """Each accelerator's count is given, so that Ray does not go looking for it."""
        resources = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
        return self.add_node(
            node_ip_address="127.0.0.1",
            num_gpus=0,
            resources=resources,
            object_store_memory=400 << 20,
            **arguments,
        )

    def replace_worker(self):
        self.remove_node(self.worker, allow_graceful=False)
        self.worker = self.add(num_cpus=3)


@pytest.fixture(scope="session")
def cluster():
    # A short path, since it will hold sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as files, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", files)
        # Even with the dashboard and usage statistics off, the dashboard's process would ask the
        # clouds' metadata services, and report to Ray's makers that statistics are off.
        patch.setattr("ray._private.services.start_api_server", lambda *_, **__: (None, None))
        nodes = TwoNodes()
        try:
            ray.init(address=nodes.address)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
