"""`init` and `service install`: the files that a new installation needs, fitted to this machine and this config."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from treadle.config.files import read_text
from treadle.config.folder import with_credentials
from treadle.config.live import SUBFOLDERS
from treadle.errors import Conflict
from treadle.ops import units
from treadle.ops.config_needs import Needs, needs_of
from treadle.ops.units import Layout
from treadle.places import Places

PASSED_ON = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
CREDENTIAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass
class Plan:
    layout: Layout
    files: dict[Path, str]
    warnings: list[str]


def initialise(config: Path) -> bool:
    """Write a commented config, unless there is one. True if it was written."""
    for name in SUBFOLDERS:
        (config / name).mkdir(parents=True, exist_ok=True)
    try:
        with (config / "treadle.toml").open("x", encoding="utf-8") as file:
            file.write(resources.files("treadle.ops").joinpath("templates/treadle.toml").read_text("utf-8"))
    except FileExistsError:
        return False
    return True


def plan(places: Places, user: bool, root: Path, environ: Mapping[str, str] = os.environ) -> Plan:
    """`root` goes before every path that is read or written, but not those that the units name."""
    usual = Places.find(environ={name: value for name, value in environ.items() if not name.startswith("TREADLE_")})
    if user:
        home, unit_folder = Path(environ.get("HOME") or Path.home()), usual.config.parent / "systemd/user"
    else:
        home, unit_folder, places = units.SYSTEM_HOME, Path("/etc/systemd/system"), _for_the_system(places, usual)
    needs = _needs_and_stored_credentials(places.config, root, home, environ)
    layout = _layout(places, user, home, needs, environ)
    elsewhere = {"treadle.sysusers": Path("/etc/sysusers.d/treadle.conf")}
    files = {elsewhere.get(name, unit_folder / name): text for name, text in units.render(layout).items()}
    return Plan(layout, files, needs.warnings + ([] if user else _obstacles(layout, _code_paths())))


def _needs_and_stored_credentials(config: Path, root: Path, home: Path, environ: Mapping[str, str]) -> Needs:
    """A credential that is stored is passed to the service, whether or not the config names it yet."""
    stored = rooted(root, config / "credentials")
    given = with_credentials(stored, {**environ, "CREDENTIALS_DIRECTORY": str(stored)})
    needs = needs_of(config, rooted(root, config), home, given)
    needs.variables |= {path.name for path in stored.glob("*") if CREDENTIAL_NAME.fullmatch(path.name)}
    return needs


def _layout(places: Places, user: bool, home: Path, needs: Needs, environ: Mapping[str, str]) -> Layout:
    script = Path(sys.executable).with_name("treadle")
    return Layout(
        system=not user,
        places=places,
        home=home,
        command=(str(script),) if script.is_file() else (sys.executable, "-P", "-m", "treadle"),
        python=Path(sys.executable),
        path=_search_path(environ, home, user),
        credentials=tuple(places.config / "credentials" / name for name in sorted(needs.variables)),
        writable=tuple(sorted(p for p in {places.state, *needs.writable} if not p.is_relative_to(units.SYSTEM.data))),
        readable=(*_code_paths(), *needs.mentioned),
        variables={name: environ[name] for name in PASSED_ON if environ.get(name)},
        drain_seconds=needs.settings.drain_seconds,
        group=needs.settings.socket_group or "treadle",
    )


def _code_paths() -> tuple[Path, ...]:
    """Where Treadle and its Python are."""
    return Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).parents[1]


def carry_out(planned: Plan, root: Path, force: bool) -> list[Path]:
    """Write the units, and a config and credentials where there are none. Returns the credentials that are empty."""
    files = {rooted(root, path): text for path, text in planned.files.items()}
    if not force:
        _refuse_to_replace_others(files)
    before = os.umask(0o022)  # The service's user must be able to read these, however strict root's own mask is.
    try:
        for path, text in files.items():
            _write_whole(path, text)
        initialise(rooted(root, planned.layout.places.config))
    finally:
        os.umask(before)
    for path in planned.layout.credentials:
        _ensure_credential(rooted(root, path))
    return [path for path in planned.layout.credentials if not rooted(root, path).stat().st_size]


def _refuse_to_replace_others(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) and not (path.is_file() and read_text(path).startswith(units.HEADER)):
            raise Conflict(f"{path} was not written by this command. Move it away, or give --force to replace it.")


def _write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _ensure_credential(path: Path) -> None:
    """systemd would refuse to start without the file."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    if not path.exists():
        path.touch(0o600)


def rooted(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _for_the_system(places: Places, usual: Places) -> Places:
    """The system's places, but for those that were chosen."""
    defaults = {"config": usual.config, "state": usual.state, "socket": places.state / "treadle.sock"}
    chosen = {name: getattr(places, name) for name, default in defaults.items() if getattr(places, name) != default}
    return replace(units.SYSTEM, **chosen)


def _search_path(environ: Mapping[str, str], home: Path, user: bool) -> tuple[Path, ...]:
    """The installer's PATH, where launchers such as npx and uvx were found, and the places where they usually are."""
    given = [Path(entry) for entry in environ.get("PATH", "").split(":") if entry.startswith("/")]
    usable = [path for path in given if os.path.isdir(path) and (user or not _closed([path]))]  # noqa: PTH112
    if user:
        usable.append(home / ".local/bin")
    return tuple(dict.fromkeys([*usable, *units.USUAL_PATH]))


def _obstacles(layout: Layout, code: Iterable[Path]) -> list[str]:
    """What would stop the user `treadle`, which owns none of this."""
    found = []
    if closed := _closed(code):
        found.append(
            f"Treadle or its Python is inside {closed}, which the user treadle cannot enter, so the service will not "
            "start. Install it in /opt/treadle with the system's Python, or use --user."
        )
    if closed := _closed([layout.places.config]):
        found.append(f"The user treadle cannot read the config, as {closed} is closed to it. Use /etc/treadle.")
    return found + [
        f"Let the user treadle write in {path}: chown -R treadle: it, or use an ACL." for path in layout.writable
    ]


def _closed(paths: Iterable[Path]) -> Path | None:
    """The first folder on the way to any of these that other users cannot enter."""
    for folder in (folder for path in paths for folder in (*reversed(path.parents), path)):
        try:
            mode = folder.stat().st_mode
        except OSError:
            continue
        if stat.S_ISDIR(mode) and not mode & stat.S_IXOTH:
            return folder
    return None
