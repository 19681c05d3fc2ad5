"""Outside programs: missing ones skip a test on a developer's machine and fail it in CI."""

import os
import shutil

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed; .ci/run shows how to get it")


def need(program):
    return shutil.which(program) or missing(program)
