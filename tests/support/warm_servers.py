"""Starting the built-in servers from a warm interpreter. A test marked `cold` starts them as the product does."""

import contextlib
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from treadle.runtime import builtin_servers

WARM_PYTHON = str(Path(__file__).with_name("warm_python.py"))
_COLD = builtin_servers._built_in


@contextlib.contextmanager
def warm_interpreter():
    """Gives the path of its socket."""
    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        command = [sys.executable, "-P", WARM_PYTHON, "serve", f"{folder}/s"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"LANG": "C.UTF-8"}) as warm:
            assert warm.stdout.readline()
            yield f"{folder}/s"


def start_from(socket, patch=setattr):
    def built_in(*arguments, **options):
        entry = _COLD(*arguments, **options)
        return replace(entry, args=("-S", "-P", WARM_PYTHON, socket, *entry.args[entry.args.index("-m") + 1 :]))

    patch(builtin_servers, "_built_in", built_in)
