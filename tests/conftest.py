import os

import pytest

# No test may reach a real provider, or the config and state of whoever runs it.
for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "OPENAI_", "DEEPSEEK_", "MOONSHOT_", "TREADLE_", "XDG_")):
        del os.environ[name]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
