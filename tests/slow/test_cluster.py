import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from support import read_results

from feint.study.ray_executor import disable_ray_telemetry

pytestmark = pytest.mark.slow


@pytest.fixture
def web_requests(monkeypatch):
    """Make a recorder on loopback the proxy for all web requests, so that none can leave."""
    request_paths = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            request_paths.append(self.path)
            self.send_error(403)

        do_CONNECT = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield request_paths
        server.shutdown()


@pytest.fixture
def cluster(workspace, web_requests, monkeypatch):
    """Two real Ray nodes with a core each, on loopback."""
    # Outside "cluster" mode Ray uses 127.0.0.1, and does not probe for the machine's address.
    for name, value in (workspace.make_environment("ray") | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}).items():
        monkeypatch.setenv(name, value)
    utilities = pytest.importorskip("ray.cluster_utils")
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    with disable_ray_telemetry():
        ray_cluster = utilities.Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            yield ray_cluster, ray_cluster.add_node(**node)
        finally:
            ray_cluster.shutdown()


def test_cluster_that_loses_a_worker_gives_the_local_results(workspace, cluster, web_requests):
    ray_cluster, worker = cluster
    process, deadline = workspace.start_run("ray", "--ray", ray_cluster.address), time.monotonic() + 300
    while len(list(workspace.directory.glob("ray/tasks/[!.]*.safetensors"))) < 3 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert process.poll() is None
    ray_cluster.remove_node(worker, allow_graceful=False)
    assert process.wait(600) == 0
    assert read_results(workspace.directory / "ray") == read_results(workspace.directory / "uninterrupted")
    assert web_requests == []


def test_local_ray_sends_no_web_requests(workspace, web_requests):
    pytest.importorskip("ray")
    assert workspace.start_run("local", "--ray", "local").wait(600) == 0
    assert read_results(workspace.directory / "local") == read_results(workspace.directory / "uninterrupted")
    assert web_requests == []
