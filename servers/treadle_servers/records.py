"""The folder, out of every command's reach, in which the sandbox keeps what it must remember about workspaces."""

import hashlib
import os
import tempfile
from pathlib import Path


def records_folder() -> Path:
    return Path(tempfile.gettempdir(), f"treadle-sandbox-{os.getuid()}")


def private_records_folder() -> Path:
    """The folder, made if need be. Raises OSError if someone else could have written it."""
    folder = records_folder()
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise OSError(f"{folder} is not private to this user: remove it, or set TMPDIR")
    return folder


def digest(*values: object) -> str:
    """A file name for these values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
