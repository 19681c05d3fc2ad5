"""The client that scripts/conformance puts to the test: Treadle's own login and supervisor, on the URL given."""

import json
import os
import sys
import tempfile
from pathlib import Path

import anyio

from support.http_stub import browse
from support.mcp_host import hosting
from treadle.config.server_entry import OAuth, ServerEntry
from treadle.errors import TreadleError
from treadle.tools.login import log_in


async def main(url, folder):
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = OAuth(
        client_id=given.get("client_id"),
        client_secret=given.get("client_secret"),
        client_metadata_url="https://conformance-test.local/client-metadata.json" if "cimd" in scenario else None,
        grant="client_credentials" if "client-credentials" in scenario else "authorization_code",
    )
    entry = ServerEntry("suite", url=url, oauth=oauth, call_timeout_seconds=20)
    async with hosting(folder, entry) as host:
        for _ in range(3):  # As an operator would: log in whenever Treadle says to.
            catalog = await host.catalog()
            reports = list(catalog.warnings)
            for tool in catalog.tools:
                numbers = {key: 2 for key in tool.parameters.get("required", ())}  # noqa: C420
                reports.append(str(await host.call(tool.name, **numbers)))
            print(*reports, sep="\n", file=sys.stderr)
            if "treadle servers login" not in str(reports):
                return
            host.configure()
            await log_in(entry, folder / "state", browse)
            host.configure(entry)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            anyio.run(main, sys.argv[-1], Path(scratch))
        except* TreadleError as errors:
            sys.exit(str(errors.exceptions[0]))
