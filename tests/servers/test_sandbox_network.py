"""Ordinary programs in a real sandbox that has named hosts."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from support.programs import need
from support.remote_host import ADDRESS, BEARER, TOKEN, RemoteHost, trusted_authority
from treadle_servers import sandbox
from treadle_servers.sandbox import foreground
from treadle_servers.settings import Confinement, ProxySettings


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """One that needs the token, one that does not, and one that is not named."""
    need("curl")
    authority = trusted_authority(tmp_path, monkeypatch)
    with RemoteHost(authority) as private, RemoteHost(authority) as public, RemoteHost() as other:
        proxy = ProxySettings(headers={private.host: {"Authorization": BEARER}}, write_urls=(private.url,))
        yield private, public, other, {"hosts": (private.host, public.host), "proxy": proxy}


async def test_commands_reach_named_hosts_and_have_no_other_way_out(sh, sites, work):
    private, public, other, settings = sites
    private.publish_wheel("greeting", "TEXT = 'hello'")
    public.pages["/"] = b"public page"
    shutil.copy(shutil.which("uv", path=Path(sys.executable).parent) or need("uv"), work)
    finished = await sh(
        f"""
        curl -sS {private.url}/echo; curl -sS {public.url}/; curl -sS -d x {private.url}/write
        ./uv --no-config pip install -q -p /usr/bin/python3 --target lib -i {private.url}/private/simple greeting
        curl -sS {other.url}; curl -sS --noproxy '*' {other.url}; echo "direct: $?"
        grep -rIls -e {TOKEN[:8]}''{TOKEN[8:]} -e 'PRIVATE'' KEY' /dev/sandbox /tmp; env; cat /proc/*/environ
        """,
        **settings,
    )
    assert '"Authorization": "[redacted]' in finished.output and "public page" in finished.output
    assert (work / "lib/greeting.py").exists(), finished.output
    assert "direct: 7\n" in finished.output and not other.seen
    assert f'hosts = ["{private.host}", "{public.host}", "{ADDRESS}:{other.server_port}"]]' in finished.output
    assert "was not sent, because there is no journal" in finished.output
    assert all(seen.method != "POST" for seen in private.seen) and not public.seen[0].has_token
    assert TOKEN not in finished.output and "/dev/sandbox/ca-certificates.crt" not in finished.output.splitlines()


async def test_hosts_are_reached_where_commands_cannot_share_namespaces(sh, sites, monkeypatch):
    private, public, other, settings = sites
    monkeypatch.setattr(sandbox, "sharing_problem", lambda: "not here")
    public.__exit__()
    finished = await sh(f"curl -sS {private.url}/echo; curl -s {other.url} {public.url} > /dev/null", **settings)
    assert f"[Could not connect to {public.host}" in finished.output
    assert '"Authorization": "[redacted]' in finished.output
    assert f"[The sandbox refused {other.host}" in finished.output


async def test_a_proxy_that_dies_is_replaced_and_the_model_is_told_once(sh, sites, work, until):
    private, _, _, settings = sites

    def proxies():
        children = psutil.process_iter(["ppid", "cmdline"])
        ours = (each for each in children if each.info["ppid"] == os.getpid())
        return [each for each in ours if "treadle_servers.sandbox.network" in (each.info["cmdline"] or ())]

    async with sandbox.open_sandbox(Confinement(str(work), **settings)) as box:
        fetch = partial(foreground.run, box, f"curl -fsS {private.url}/echo", 60, {})
        assert (await fetch()).exit_code == 0
        (first,) = proxies()
        first.kill()
        await until(lambda: proxies() not in ([], [first]))
        assert '"Authorization": "[redacted]' in (await fetch()).output
        assert ["was started again" in note for note in await box.take_notes()] == [True]
        assert await box.take_notes() == []
    assert not proxies()
