"""Headless Chromium, and a daemon with a dashboard."""

import contextlib

from playwright.sync_api import sync_playwright

from support.world import World, free_port

TOKEN = "a-token-for-tests"
FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextlib.contextmanager
def chromium(path):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


class Site(World):
    def __init__(self, root, toml=""):
        super().__init__(root)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.configure(f'{toml}\n[dashboard]\nlisten = "127.0.0.1:{self.port}"\ntoken = "{TOKEN}"')

    def finish(self, prompt, *answers, **fields):
        """A task, once the model has given these answers."""
        self.model.will(*answers)
        return self.wait(self.post(prompt, **fields))
