import contextlib

import pytest

from support.shared_daemon import SharedDaemon


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with contextlib.closing(SharedDaemon(tmp_path_factory.mktemp("shared"))) as made:
        yield made
    assert "Traceback" not in made.log and "ASGI" not in made.log
