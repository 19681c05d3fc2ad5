"""The http server: the public web as readable text, and nothing private unless it is named."""

import argparse
import os
from dataclasses import replace

from treadle_servers import options
from treadle_servers.http.addresses import problem_with
from treadle_servers.settings import HttpAccess


def main() -> None:
    parser = options.parser_for("http", "An MCP server that makes HTTP requests, and refuses private addresses.")
    parser.add_argument(
        "--private-host",
        metavar="HOST",
        action="append",
        default=[],
        help="a loopback or private host that it may reach: NAME, NAME:PORT, *.DOMAIN or a network; repeatable",
    )
    parser.add_argument(
        "--header",
        metavar=("HOST", "NAME", "VARIABLE"),
        nargs=3,
        action="append",
        default=[],
        help="send HOST a secret header, whose value is in the environment; repeatable",
    )
    parser.add_argument(
        "--block-port",
        metavar="PORT",
        type=int,
        action="append",
        default=[],
        help="a port of this machine that it never reaches; repeatable",
    )
    flags = parser.parse_args()
    endpoint, access = options.endpoint(parser, flags), _access(parser, flags)

    # These take a second, which --help and mistakes need not wait for.
    from treadle_servers import serving
    from treadle_servers.http.fetching import Fetcher

    if (listener := serving.listen(endpoint)) and endpoint.address:
        access = replace(access, blocked_ports=(*access.blocked_ports, listener.getsockname()[1]))
    fetcher = Fetcher(access)
    serving.serve("http", {"get": fetcher.get, "send": fetcher.send}, listener, endpoint)


def _access(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> HttpAccess:
    base = options.inherited(parser, HttpAccess())
    headers = {host: dict(values) for host, values in base.headers.items()}
    for host, name, variable in flags.header:
        if not os.environ.get(variable):
            parser.error(f"--header {host} {name}: give the name of a variable that is set, not the value itself")
        headers.setdefault(host, {})[name] = os.environ[variable]
    hosts = (*base.private_hosts, *flags.private_host)
    if problem := next(filter(None, map(problem_with, (*hosts, *headers))), None):
        parser.error(problem)
    return HttpAccess(hosts, headers, (*base.blocked_ports, *flags.block_port))
