"""Files of our own making that are mounted in a sandbox."""

from contextlib import suppress
from pathlib import Path

from treadle_servers.records import digest, private_records_folder
from treadle_servers.safe_writes import create


def stored_file(data: bytes) -> Path:
    """A file with these contents, which may be too long to pass as an argument."""
    path = private_records_folder().resolve() / f"file.{digest(data)}"
    if not path.exists():
        with suppress(FileExistsError):
            create(path, data.decode(errors="surrogateescape"))
    return path
