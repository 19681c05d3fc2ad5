"""A world that has the shipped recipes for its config, a project with a local remote, and examples/mock_github."""

import contextlib
import shutil
import sys
from pathlib import Path

from support.hooks import SECRET
from support.model_api import use
from support.programs import need
from support.repository import git
from support.world import KEY, free_port

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "examples"))
from mock_github import MockGitHub  # noqa: E402

CONFIGS = ROOT / "configs"
TOKEN = "github-token-for-loopback"


@contextlib.contextmanager
def recipes(world, remote, configs=CONFIGS, hook="fix"):
    """Gives the mock, which sends its webhooks to that trigger."""
    need("bwrap")
    shutil.copytree(configs, world.config, dirs_exist_ok=True)
    with (world.config / "treadle.toml").open("a") as file:
        file.write(f'[providers.anthropic]\napi = "anthropic"\nbase_url = "{world.model.url}"\napi_key = "{KEY}"\n')
    address = f"127.0.0.1:{free_port()}"
    with MockGitHub(remote, TOKEN, SECRET, hook and f"http://{address}/hooks/{hook}") as github:
        world.env |= {
            "PATH": f"{Path(sys.executable).parent}:{world.env['PATH']}",  # A version manager's python3 is slow.
            "PROJECT_DIR": str(world.workspace),
            "WEBHOOK_LISTEN": address,
            "GITHUB_WEBHOOK_SECRET": SECRET,
            "GITHUB_TOKEN": TOKEN,
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": github.repository.name,
        }
        yield github


def reconfigure(world, name, old, new):
    text = (world.config / name).read_text()
    assert old in text
    world.write(name, text.replace(old, new))


def push(remote, branch, files, message="A person's change", amend=False):
    """Someone else's commit, from a checkout of their own. A file whose text is None is deleted. Gives the commit."""
    checkout = remote.with_name("theirs")
    shutil.rmtree(checkout, ignore_errors=True)
    git(remote, "clone", "-q", "-b", branch, ".", str(checkout))
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).unlink() if text is None else (checkout / name).write_text(text)
    git(checkout, "add", "--force", ".")
    git(checkout, "commit", "-qm", message, *(["--amend"] if amend else []))
    git(checkout, "push", "-q", "--force", "origin", branch)
    return git(checkout, "rev-parse", "HEAD")


def write(path, text):
    return use("fs__write", {"path": path, "content": text})
