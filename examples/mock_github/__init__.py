"""A stand-in for one GitHub repository, on loopback, to try the recipes against. examples/README.md says how."""

from .repository import Repository
from .server import MockGitHub

__all__ = ["MockGitHub", "Repository"]
