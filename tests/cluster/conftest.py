"""One Postgres, one Temporal and three nodes serve a file's stories. Each story finds all three up and idle.

They end with the file, since even idle ones poll, and would take CPU from the rest of the suite.
"""

import pytest

from support.cluster import Cluster, PostgresServer, TemporalServer
from support.world import until


@pytest.fixture(scope="module")
def servers():
    with PostgresServer() as postgres, TemporalServer() as temporal:
        yield postgres, temporal


@pytest.fixture(scope="module")
def three_nodes(servers, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), *servers) as cluster:
        cluster.node(), cluster.node(), cluster.node(queues=("default", "special"))
        yield cluster


@pytest.fixture
def cluster(three_nodes):
    cluster = three_nodes
    cluster.up(*cluster.all)
    until(lambda: not any(node.problems for node in cluster.all))
    yield cluster
    cluster.release()
    cluster.up(*cluster.all)
    for node in cluster.all:
        print(f"--- {node}\n{node.log[-3000:]}")  # Shown when a story fails.
        for path in node.config.glob("[at]*.d/*"):
            path.unlink()
        node.reconfigure()
        assert "Traceback" not in node.log
    for (task,) in cluster.sql("SELECT id FROM tasks WHERE status IN ('queued', 'running', 'waiting')"):
        cluster.all[0].api.post(f"/v1/tasks/{task}/cancel")
    until(lambda: not cluster.sql("SELECT task_id FROM reservations"))
    assert not cluster.model.rejections


@pytest.fixture
def apart(servers, tmp_path):
    """A cluster with a database of its own, and no node yet."""
    with Cluster(tmp_path, *servers) as cluster:
        yield cluster
