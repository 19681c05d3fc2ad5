"""Headless Chromium, and a daemon with a dashboard."""

import contextlib

from playwright.sync_api import sync_playwright

from support.world import World, free_port

TOKEN = "a-token-for-tests"
FEATURES_OFF = [
    # Each window would load its address bar's pages, which costs more than loading ours.
    "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI",
    # This list replaces Playwright's, so it repeats those that ask other hosts or change how pages open and close.
    "AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch",
    "Translate", "AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "HttpsUpgrades",
    "HttpsFirstBalancedModeAutoEnable", "PaintHolding",
]  # fmt: skip
FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", f"--disable-features={','.join(FEATURES_OFF)}",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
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
