import pytest

from support.programs import missing, need
from support.remote_host import TOKEN, RemoteHost, trusted_authority
from treadle_servers import sandbox


@pytest.fixture
def remote(world, monkeypatch):
    """An HTTPS host that the world trusts. Its token is in the daemon's environment, as REMOTE_TOKEN."""
    need("bwrap"), need("curl")
    if sandbox.problem():
        missing("a bubblewrap that can run")
    authority = trusted_authority(world.root, monkeypatch)
    world.env |= {"SSL_CERT_FILE": str(world.root / "authority.crt"), "REMOTE_TOKEN": TOKEN}
    with RemoteHost(authority, repositories=world.root / "remotes") as made:
        made.settings = (
            f'sandbox.hosts = ["{made.host}"]\nhttp.headers."{made.host}".Authorization = "Bearer ${{REMOTE_TOKEN}}"\n'
        )
        yield made
