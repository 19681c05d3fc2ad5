"""conda-forge's Python, which the install page offers for older systems, lacks some of the system calls that we use."""

import sys

from mcp import Client, StdioServerParameters

from support.programs import need

WITHOUT_THEM = """
import os, signal
for module, name in ((os, "memfd_create"), (os, "pidfd_open"), (signal, "pidfd_send_signal")):
    vars(module).pop(name, None)
from treadle_servers.shell import main
main()
"""


async def test_a_sandboxed_command_runs_and_its_leftovers_are_ended(tmp_path):
    need("bwrap")
    server = StdioServerParameters(command=sys.executable, args=["-c", WITHOUT_THEM, "--workspace", str(tmp_path)])
    async with Client(server) as shell:
        first = await shell.call_tool("run", {"command": "sleep 987 & echo kept > /tmp/note"})
        second = await shell.call_tool("run", {"command": "cat /tmp/note; pgrep -x sleep || echo ended"})

    assert not first.is_error, first.content
    assert second.content[0].text.split()[-2:] == ["kept", "ended"]
