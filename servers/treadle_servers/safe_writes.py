"""Small changes to a tree that a command may be changing too. None follows a link, and none destroys anything."""

import os
import secrets
import stat
from pathlib import Path

from treadle_servers.paths import opened_folder


def create(real: Path, text: str, mode: int = 0o644) -> None:
    """Make a file that appears whole, since git may be reading, and never over another."""
    draft = f".{real.name}.{secrets.token_hex(4)}"
    with opened_folder(real.parent) as folder:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            file.write(os.fsencode(text))
        try:
            os.link(draft, real.name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        finally:
            os.unlink(draft, dir_fd=folder)


def set_aside(real: Path) -> Path:
    """Rename rather than delete: a person may have made it while the command ran."""
    unlock(real.parent)
    with opened_folder(real.parent) as folder:
        os.rename(real.name, f"{real.name}.refused-{secrets.token_hex(4)}", src_dir_fd=folder, dst_dir_fd=folder)
    return real


def unlock(folder: Path, bits: int = stat.S_IRWXU) -> None:
    """Give ourselves back rights on a folder of ours."""
    with opened_folder(folder) as descriptor:
        status = os.fstat(descriptor)
        if status.st_uid == os.getuid() and status.st_mode & bits != bits:
            Path(f"/proc/self/fd/{descriptor}").chmod(stat.S_IMODE(status.st_mode) | bits)
