import json

import pytest
from click.testing import CliRunner

from treadle.cli.main import treadle


@pytest.fixture
def cli(world, monkeypatch):
    """The command, run in this process. It must exit with `code`."""
    monkeypatch.chdir(world.workspace)

    def invoke(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(treadle, arguments, input=stdin, env=world.env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    invoke.json = lambda *arguments, **options: json.loads(invoke(*arguments, "--json", **options).stdout)
    return invoke
