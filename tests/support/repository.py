"""A Python project as people keep one: src layout, a bare remote, and a virtualenv with the project editable in it."""

import shutil
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from support.programs import need

BUGS = {"add": ("a - b", "a + b", 6), "mul": ("a + b", "a * b", 8), "div": ("a * b", "a / b", 2)}
# Stands in for pytest where a story runs the tests many times, since pytest takes a second or more to start.
QUICK_RUNNER = """import glob, runpy
for path in sorted(glob.glob("tests/**/test_*.py", recursive=True)):
    [test() for name, test in runpy.run_path(path).items() if name.startswith("test_")]
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@localhost"]
    env = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_GLOBAL": "/dev/null"}
    return subprocess.check_output([need("git"), *identity, *arguments], cwd=folder, env=env, text=True).strip()


def make_project(folder, with_pytest=False, with_tests=True):
    """Each of BUGS is in its own module, and by default a test shows it. Gives the remote."""
    files = {".gitignore": ".venv/\n", "src/calc/__init__.py": ""}
    for name, (wrong, _, expected) in BUGS.items():
        files[f"src/calc/{name}.py"] = f"def {name}(a, b):\n    return {wrong}\n"
        test = f"from calc.{name} import {name}\n\ndef test_{name}():\n    assert {name}(4, 2) == {expected}\n"
        files[f"tests/test_{name}.py"] = test if with_tests else f"import calc.{name}\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    remote = folder.with_name("remote.git")
    git(folder, "init", "-q", "--bare", "-b", "main", str(remote))
    for command in (
        "init -q -b main",
        "add .",
        "commit -qm Begin",
        f"remote add origin {remote}",
        "push -q origin main",
    ):
        git(folder, *command.split())
    _make_virtualenv(folder, with_pytest)
    return remote


def _make_virtualenv(folder, with_pytest):
    """What `pip install -e . pytest` leaves, taken from the tests' own environment so that no network is needed."""
    root = folder / ".venv"
    venv.create(root, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    (packages / "__editable__.calc-1.0.pth").write_text(f"{folder}/src\n")
    script = root / "bin/pytest"
    runner = "import sys, pytest\nsys.exit(pytest.console_main())\n" if with_pytest else QUICK_RUNNER
    script.write_text(f"#!{root}/bin/python\n{runner}")
    script.chmod(0o755)
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments") if with_pytest else ():
        for file in distribution(name).files:
            if ".." not in file.parts and file.suffix != ".pyc":
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), packages / file)
                if (cache := Path(file.locate()).with_name("__pycache__")).is_dir() and file.name == "__init__.py":
                    shutil.copytree(cache, (packages / file).with_name(cache.name))  # Else each run compiles it all.
