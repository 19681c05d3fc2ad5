"""The shell server: commands and background jobs, in a sandbox for each task."""

import argparse
import os
import sys
from dataclasses import replace

from treadle_servers import options, sandbox
from treadle_servers.http.addresses import problem_with
from treadle_servers.sandbox.network.upstream import proxy_variables
from treadle_servers.settings import Confinement


def main() -> None:
    parser = options.parser_for("shell", "An MCP server that runs commands in a bubblewrap sandbox.")
    options.add_folders(parser)
    parser.add_argument("--network", action="store_true", help="let commands use the network, loopback included")
    parser.add_argument(
        "--host", action="append", default=[], help="let commands reach this host, and no unnamed one; repeatable"
    )
    parser.add_argument("--no-sandbox", action="store_true", help="run commands with all of this user's rights")
    parser.add_argument(
        "--host-checks-instructions",
        action="store_true",
        help="let commands change AGENTS.md, CLAUDE.md and skills, as git may need to",
    )
    flags = parser.parse_args()
    endpoint, base = options.endpoint(parser, flags), options.confinement(parser, flags)
    confinement = replace(base, network=base.network or flags.network, sandbox=base.sandbox and not flags.no_sandbox)
    confinement = replace(confinement, guards_instructions=not flags.host_checks_instructions)
    confinement = _with_hosts(parser, confinement, flags.host)
    if confinement.sandbox and sandbox.problem():
        print(sandbox.problem(), "For treadle-shell on its own, that is --no-sandbox.", file=sys.stderr)

    # These take a second, which --help and mistakes need not wait for.
    from treadle_servers import serving
    from treadle_servers.shell.tools import Shell

    shell = Shell(confinement)
    listener = serving.listen(endpoint)
    serving.serve("shell", shell.handlers(), listener, endpoint, shell.unlisted_handlers(), shell.sessions.run)


def _with_hosts(parser: argparse.ArgumentParser, confinement: Confinement, added: list[str]) -> Confinement:
    hosts = (*confinement.hosts, *added)
    if problem := next(filter(None, map(problem_with, hosts)), None):
        parser.error(problem)
    upstream = confinement.proxy.upstream or proxy_variables(os.environ)
    return replace(confinement, hosts=hosts, proxy=replace(confinement.proxy, upstream=upstream))
