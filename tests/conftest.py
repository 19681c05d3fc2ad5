import os
from pathlib import Path

import pytest

# No test may reach a real provider, or the config and state of whoever runs it.
PROVIDERS = "ANTHROPIC OPENAI DEEPSEEK MOONSHOT GEMINI OPENROUTER GROQ XAI OLLAMA LLAMACPP BEDROCK VERTEX"
CLOUDS = "AWS AZURE GOOGLE GCLOUD CLOUDSDK CLOUD_ML"
for name in list(os.environ):
    if name.startswith(tuple(f"{prefix}_" for prefix in f"{PROVIDERS} {CLOUDS} TREADLE XDG".split())):
        del os.environ[name]
# A cloud's SDK also looks in the home folder, and then asks the machine's metadata address.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
os.environ.update(dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull))
os.environ["CLOUDSDK_CONFIG"] = os.devnull

LONG_FOLDERS = [Path(__file__).parent / name for name in ("cluster", "web")]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the long tests: the cluster, the browser and stories")


def pytest_collection_modifyitems(config, items):
    """The long tests run with --all, or when their folder or file is named."""
    if config.getoption("--all") or config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return
    config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
    items[:] = [item for item in items if not is_long(item)]


def is_long(item):
    return item.path.parent in LONG_FOLDERS or item.get_closest_marker("long")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def warm_socket():
    from support.warm_servers import warm_interpreter

    with warm_interpreter() as socket:
        yield socket


@pytest.fixture
def world(tmp_path, request, monkeypatch):
    """Whatever a test does in it, no request may be malformed and every transcript must replay."""
    from support.forking import forking
    from support.replaying import assert_all_replay
    from support.warm_servers import start_from
    from support.world import World

    made = forking(World(tmp_path))
    if not request.node.get_closest_marker("cold"):
        made.warm_socket = request.getfixturevalue("warm_socket")
        start_from(made.warm_socket, monkeypatch.setattr)
    yield made
    made.close()
    unexpected = [why for why in made.model.rejections if "too long" not in why and "context length" not in why]
    assert not unexpected
    assert_all_replay(made)
    made.assert_queue_is_counted()


@pytest.fixture
def clock(monkeypatch):
    from support.clock import Clock

    return Clock(monkeypatch)


@pytest.fixture
def receiver():
    from support.receiver import Receiver

    made = Receiver()
    yield made
    made.close()
