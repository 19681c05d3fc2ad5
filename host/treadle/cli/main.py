"""The `treadle` command."""

from __future__ import annotations

import sys

import click

from treadle.errors import TreadleError
from treadle.places import Places


@click.group()
@click.pass_context
def treadle(context: click.Context) -> None:
    """Run LLM agents unattended."""
    context.obj = Places.find()


@treadle.command()
@click.pass_obj
def serve(places: Places) -> None:
    """Run the daemon."""
    from treadle import daemon

    daemon.serve(places)


def main() -> None:
    try:
        treadle(prog_name="treadle")
    except TreadleError as error:
        click.echo(f"treadle: {error}", err=True)
        sys.exit(error.exit_code)
