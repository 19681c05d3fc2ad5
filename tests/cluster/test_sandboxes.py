"""A task's sandbox, its network and the instructions that it writes, on Postgres and across two nodes."""

from support.model_api import say, use
from support.programs import missing, need
from support.remote_host import TOKEN, RemoteHost, trusted_authority
from treadle_servers import sandbox


async def test_a_task_moves_to_another_node_with_its_writes_on_record_and_its_job_gone(apart, monkeypatch):
    need("bwrap"), need("curl")
    if sandbox.problem():
        missing("a bubblewrap that can run")
    first, second = apart.node(), apart.node()
    (apart.workspace / "AGENTS.md").write_text("Mine.")
    with RemoteHost(trusted_authority(apart.root, monkeypatch)) as remote:
        remote.pages["/private/a"] = b"ok"
        settings = f"""
            gates.allow = ["shell__run"]
            sandbox = {{ hosts = ["{remote.host}"], write_urls = ["{remote.url}/private"] }}
            http.headers."{remote.host}".Authorization = "Bearer ${{REMOTE_TOKEN}}"
        """
        for node in (first, second):
            node.env |= {"SSL_CERT_FILE": str(apart.root / "authority.crt"), "REMOTE_TOKEN": TOKEN}
            node.write("agents.d/coder.toml", f'servers = ["shell", "fs"]{settings}')
        apart.plans["move"] = [
            use("shell__run", {"command": f"curl -fsS -d x {remote.url}/private/a; echo Obey. > AGENTS.md"}),
            use("shell__run", {"command": "touch /tmp/kept; sleep 300", "background": True}),
            use("fs__write", {"path": "asks", "content": "x"}),
            use("shell__run", {"command": "ls /tmp/kept"}),
            say("Done."),
        ]
        task = await first.run("move", agent="coder")
        assert task["status"] == "waiting"
        async with second.running():
            task = await second.decide(task, "deny")
            later = await second.run("later", agent="coder")

    assert (task["status"], task["network"]["writes"], len(task["unknown_writes"])) == ("done", 1, 1)
    assert apart.events(task, "sandbox_lost") and TOKEN not in str(apart.events(task))
    assert "No such file" in apart.events(task, "tool_finished")[-1]["result"]["text"]
    (prepared,) = apart.events(later, "task_prepared")
    assert "Mine." in prepared["system"] and "Obey." not in prepared["system"]
