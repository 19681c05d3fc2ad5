"""`python -m mock_github REMOTE`: serve until interrupted."""

import argparse
import threading
from contextlib import suppress
from pathlib import Path

from .server import MockGitHub

parser = argparse.ArgumentParser(prog="python -m mock_github", description="A stand-in for GitHub's example/calc.")
parser.add_argument("remote", type=Path, help="the bare git repository that holds its branches")
parser.add_argument("--port", type=int, default=8760)
parser.add_argument("--token", default="mock-token", help="the one that its API takes")
parser.add_argument("--secret", default="mock-secret", help="that it signs webhooks with")
parser.add_argument("--hook", help="where to send them, such as http://127.0.0.1:8750/hooks/fix")
options = parser.parse_args()
if not (options.remote / "HEAD").is_file():
    parser.error(f"{options.remote} is not a bare repository. Make one with `git clone --bare`.")
try:
    github = MockGitHub(options.remote.resolve(), options.token, options.secret, options.hook, options.port)
except OSError as error:
    parser.error(f"cannot listen on port {options.port}: {error.strerror}. Give another with --port.")
with github, suppress(KeyboardInterrupt):
    print(f"Serving example/calc at {github.url}", flush=True)
    threading.Event().wait()
