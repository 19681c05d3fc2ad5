"""The text of each guide as a person last had it. It stands in for a version that is passed over.

Otherwise a task could free later ones from their instructions, by changing a letter or removing the file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from treadle.config.files import decode_text
from treadle.errors import TreadleError
from treadle.runtime.acceptance.scanning import Version, contents, digest_of, name_of
from treadle.store import instructions as stored
from treadle.store.engine.database import Store, Tx
from treadle.store.instructions import TextRow, VersionRow


async def keep_texts(store: Store, redact: Callable[[str], str], loadable: Iterable[Version]) -> None:
    """A skill is not kept: its text would be of no use with scripts that have changed."""
    guides = [version for version in loadable if not version.is_of_skill]
    new = await store.read(_not_kept, guides) if guides else []
    for version in new:
        if (text := await anyio.to_thread.run_sync(_text_of, version, redact)) is not None:
            await store.write(stored.put_text, TextRow(name_of(version.path), version.digest, text))


def earlier_texts(tx: Tx, unaccepted: Iterable[VersionRow]) -> dict[Path, str]:
    """By path. A file of a new clone has the text that it last had in the checkout that was cloned."""
    texts = {
        row.path: stored.current_text(tx, row.path) or (row.source and stored.current_text(tx, row.source))
        for row in unaccepted
    }
    return {Path(path): text for path, text in texts.items() if text}


def _not_kept(tx: Tx, versions: Sequence[Version]) -> list[Version]:
    return [version for version in versions if not stored.has_text(tx, name_of(version.path), version.digest)]


def _text_of(version: Version, redact: Callable[[str], str]) -> str | None:
    """None if it has changed since it was judged, or could not be loaded anyway."""
    with suppress(OSError, TreadleError):
        if digest_of(data := contents(version.path)) == version.digest:
            return redact(decode_text(data, version.path).replace("\r\n", "\n").replace("\r", "\n"))
    return None
