"""The keys and variables that hosts give a server, read into one `ServerEntry`."""

from __future__ import annotations

import difflib
import json
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from treadle.config import foreign_variables
from treadle.config.files import read_text
from treadle.config.invisible import invisible_in
from treadle.config.parsing import SHORTEST_SECRET, is_web_address
from treadle.config.server_entry import WORKSPACE, WORKSPACE_NAME, OAuth, ServerEntry, Transport
from treadle.config.variables import VARIABLE, expand
from treadle.errors import TreadleError

URL_KEYS = ("url", "serverUrl", "httpUrl")
ALLOW_KEYS = ("enabled_tools", "includeTools", "allowedTools")
DENY_KEYS = ("disabled_tools", "excludeTools")
TRANSPORTS: dict[str, Transport] = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "remote": "http",
    "streamablehttp": "http",
    "sse": "sse",
}
LABELS = ("description", "name", "displayname", "gallery", "version", "source", "bundled")  # They change nothing.
APPROVAL_KEYS = ("autoapprove", "alwaysallow", "trust", "defaulttoolsapprovalmode")
SHELLS = ("sh", "bash", "dash", "zsh")  # They fill in the variables of their own arguments.
INPUT = re.compile(r"(?<!\$)\$\{(input|command|config):([^}]*)\}")
SECRET_NAME = re.compile(r"(?i)(key|token|secret|passw(or)?d|credentials?|authorization|cookie|(^|_)(pat|pass|auth))$")
# Inside a longer text: a URL, or a header that is given as an argument or as JSON.
INNER_SECRET = re.compile(
    r"(?i)://[^/\s:@]*:([^/\s@]+)@|(?:key|token|secret|password)=([^&\s]+)"
    r"""|(?:\bbearer +|authorization["']?: *["']?\w+ +|(?:key|token|secret)["']?: *["']?(?!bearer ))([\w.~+/=-]+)"""
)


def looks_like_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str) for key in ("command", "socket", *URL_KEYS))


def well_formed(text: str) -> str:
    return text.encode(errors="replace").decode()


def plain_key(key: str) -> str:
    """`disabledTools`, `disabled_tools` and `disabled-tools` are one key."""
    return re.sub(r"[-_ ]", "", key).lower()


def input_variable(input_id: str) -> str:
    """Nobody is there to prompt, so an editor's input is an environment variable."""
    return "TREADLE_INPUT_" + re.sub(r"[^A-Z0-9]", "_", input_id.upper())


class Table:
    """A table of settings that knows which of its keys were never asked for."""

    def __init__(self, written: Any, what: str) -> None:
        if not isinstance(written, dict):
            raise TreadleError(f"{what} must be a table of settings")
        self._written = {plain_key(key): (key, value) for key, value in written.items() if value is not None}
        self._asked: dict[str, str] = {}

    def get(self, kind: Any, expected: str, *keys: str) -> Any:
        self._asked |= {plain_key(key): key for key in keys}
        found = [self._written[plain] for plain in map(plain_key, keys) if plain in self._written]
        for key, value in found:
            if not isinstance(value, kind):
                raise TreadleError(f"{key} must be {expected}")
            if key != found[0][0] and value != found[0][1]:
                raise TreadleError(f"{found[0][0]} and {key} mean the same but differ; keep one")
        return found[0][1] if found else None

    def ignored(self) -> list[str]:
        notes = []
        for plain, (key, _) in self._written.items():
            if plain not in self._asked and plain not in LABELS:
                near = difflib.get_close_matches(plain, self._asked, 1, 0.8)
                hint = f"; did you mean {self._asked[near[0]]}?" if near else "."
                if plain in APPROVAL_KEYS:
                    hint = "; use [gates] allow or ask in treadle.toml."
                notes.append(f"The key {key} is not supported and is ignored{hint}")
        return notes


class EntryReader:
    """Reads one entry, and collects the secrets in it."""

    def __init__(self, name: str, path: Path, environ: Mapping[str, str], inputs: Mapping[str, str]) -> None:
        self.secrets: set[str] = set()
        self._name, self._path, self._source, self._inputs = well_formed(name), path, well_formed(str(path)), inputs
        self._home = environ.get("HOME") or str(Path.home())
        self._warnings: list[str] = []
        editor = {"workspaceFolderBasename": WORKSPACE_NAME, "userHome": self._home, "pathSeparator": "/"}
        editor |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), WORKSPACE)
        self._variables = ChainMap(editor, dict(environ))

    def read(self, written: Any) -> ServerEntry:
        try:
            table = Table(written, "the entry")
            if well_formed(text := json.dumps(written, ensure_ascii=False, default=str)) != text:
                raise TreadleError("it holds half of a \\u surrogate pair; type the character itself")
            if self._flag(table, "disabled") or self._flag(table, "enabled") is False:
                return ServerEntry(self._name, disabled=True, source=self._source)
            if "settings" in written and not looks_like_entry(written):
                raise TreadleError("an editor's extension starts it, and the file does not say how; give its command")
            settings = self._process(table) | self._remote(table) | self._limits(table) | self._tool_choice(table)
            warnings = tuple(dict.fromkeys([*self._warnings, *table.ignored()]))
            entry = ServerEntry(self._name, **settings, source=self._source, warnings=warnings)
            _check(entry)
        except TreadleError as error:
            return ServerEntry(self._name, error=str(error), source=self._source)
        return entry

    def _process(self, table: Table) -> dict[str, Any]:
        env = self._env(table)
        command, cwd = self._string(table, "command"), self._string(table, "cwd")
        args = self._strings(table, "args") or ()
        if Path(command or "").name not in SHELLS:
            self._warn_of_variables(table, "command", "args", "cwd", *URL_KEYS)
        return {
            "command": command and self._expand_home(command),
            "args": tuple(map(self._expand_home, args)),
            "env": env,
            "cwd": self._full_path(cwd) if cwd else None,
            "sandbox": bool(self._flag(table, "sandbox", "sandboxEnabled")),
        }

    def _env(self, table: Table) -> dict[str, str]:
        env: dict[str, str] = {}
        if env_file := self._string(table, "envFile"):
            env |= self._env_file(env_file)
        for name in self._strings(table, "env_vars") or ():
            if name in self._variables:
                env[name] = self._note_secrets(name, self._variables[name])
        env |= {name: self._text(value, name) for name, value in self._values(table, "env").items()}
        for name in env.keys() - self._variables.keys():
            self._variables[name] = f"${{{name}}}"  # Left for the command, such as a shell, to fill in.
        return env

    def _remote(self, table: Table) -> dict[str, Any]:
        headers = self._literal_headers(table) | self._expanded_headers(table) | self._headers_from_variables(table)
        if token := self._bearer_token(table):
            headers["Authorization"] = f"Bearer {self._note_secrets('token', token)}"
        transport = self._transport(table)
        url, socket = self._address(table)
        return {
            "url": url,
            "socket": socket,
            "headers": {name: value.strip() for name, value in headers.items()},
            "transport": transport,
            "oauth": self._oauth(table),
        }

    def _literal_headers(self, table: Table) -> dict[str, str]:
        headers = {name: self._note_secrets(name, value) for name, value in self._pairs(table, "http_headers").items()}
        if any("${" in value for value in headers.values()):
            self._warnings.append("http_headers are sent as written; use headers to have variables filled in.")
        return headers

    def _expanded_headers(self, table: Table) -> dict[str, str]:
        headers = {}
        for name, written in self._values(table, "headers").items():
            headers[name] = self._text(written, name)
            for match in VARIABLE.finditer(written):
                if match["name"] in self._variables.maps[1]:  # The environment's, not the editor's.
                    self._note_secrets("token", self._variables[match["name"]])
        return headers

    def _headers_from_variables(self, table: Table) -> dict[str, str]:
        headers = {}
        for name, variable in self._pairs(table, "env_http_headers").items():
            if value := self._variables.get(variable):
                headers[name] = self._note_secrets("token", value)
            else:
                self._warnings.append(f"The header {name} is not sent, because the variable {variable} is not set.")
        return headers

    def _bearer_token(self, table: Table) -> str | None:
        token = self._string(table, "bearer_token")
        if variable := self._string(table, "bearer_token_env_var"):
            token = self._variables.get(variable)
            if not token:
                raise TreadleError(f"the variable {variable} is not set; set it for Treadle to the bearer token")
        return token

    def _transport(self, table: Table) -> Transport | None:
        kind = self._string(table, "type", "transport", "transportType")
        if kind and plain_key(kind) not in TRANSPORTS:
            raise TreadleError(f"the transport {kind!r} is not supported; use stdio, http or sse")
        return TRANSPORTS[plain_key(kind)] if kind else None

    def _address(self, table: Table) -> tuple[str | None, str | None]:
        """The URL, and the Unix socket that carries it if there is one."""
        socket, url = self._string(table, "socket"), self._string(table, *URL_KEYS)
        if url and url.startswith("unix://"):
            socket, _, path = url.removeprefix("unix://").partition("#")
            url = f"http://localhost/{path.lstrip('/') if path else 'mcp'}"
        if socket:
            return url or "http://localhost/mcp", self._full_path(socket)
        return url or None, None

    def _oauth(self, entry: Table) -> OAuth:
        written = entry.get(dict | bool | str, "a table of OAuth settings", "oauth", "auth")
        if isinstance(written, str) and written.lower() not in ("oauth", "none"):
            raise TreadleError("auth must be a table of OAuth settings; give a token as bearer_token")
        table = Table(written if isinstance(written, dict) else {}, "oauth")  # A login begins only when asked for.
        return self._oauth_settings(table, entry)

    def _oauth_settings(self, table: Table, entry: Table) -> OAuth:
        scopes = table.get(str | list, "a list", "scopes", "scope") or entry.get(list, "a list", "scopes")
        oauth = OAuth(
            client_id=self._string(table, "client_id"),
            client_secret=self._string(table, "client_secret"),
            client_metadata_url=self._string(table, "client_metadata_url"),
            issuer=self._string(table, "issuer"),
            scopes=tuple(scopes.split() if isinstance(scopes, str) else map(str, scopes)) if scopes else None,
            callback_port=table.get(int, "a port number", "callback_port") or OAuth.callback_port,
            redirect_uri=self._string(table, "redirect_uri"),
            grant=self._string(table, "grant") or OAuth.grant,
        )
        self._warnings += table.ignored()
        _check_oauth(oauth)
        return oauth

    def _limits(self, table: Table) -> dict[str, Any]:
        start_ms, either = self._number(table, "startup_timeout_ms"), self._number(table, "timeout")
        # Some hosts count `timeout` in milliseconds and some in seconds; nobody means under a second.
        call = self._number(table, "tool_timeout_sec") or self._number(table, "tool_timeout_ms") / 1000
        call = call or (either / 1000 if either >= 1000 else either)
        start = self._number(table, "startup_timeout_sec") or start_ms / 1000
        return {
            "start_timeout_seconds": start or ServerEntry.start_timeout_seconds,
            "call_timeout_seconds": call or ServerEntry.call_timeout_seconds,
        }

    def _tool_choice(self, table: Table) -> dict[str, Any]:
        """`tools` is a list of those to offer, or a table about them."""
        denied = self._strings(table, *DENY_KEYS) or ()
        about = table.get(list | dict | str, 'a list, such as ["a", "b"]', "tools")
        if about is None or (not isinstance(about, dict) and about != "*"):
            return {"allow_tools": self._strings(table, *ALLOW_KEYS, "tools"), "deny_tools": denied}
        included, excluded = self._table_of_tools(about) if isinstance(about, dict) else (None, ())
        allowed = self._strings(table, *ALLOW_KEYS)
        return {"allow_tools": included if allowed is None else allowed, "deny_tools": (*denied, *excluded)}

    def _table_of_tools(self, about: dict[str, Any]) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
        """Those to offer, if it says, and those not to. It has two lists, or else each tool's own settings."""
        lists = Table({key: value for key, value in about.items() if isinstance(value, list | str)}, "tools")
        included, excluded = self._strings(lists, "include"), self._strings(lists, "exclude") or ()
        self._warnings += lists.ignored()
        for name, settings in about.items():
            if settings is False or (isinstance(settings, dict) and self._is_tool_off(name, Table(settings, name))):
                excluded += (name,)
        return included, excluded

    def _is_tool_off(self, name: str, settings: Table) -> bool:
        if mode := self._string(settings, "approval_mode"):
            verdict = "allow" if mode == "approve" else "ask"
            self._warnings.append(f"The approval_mode of {name} is ignored; use [gates] {verdict} in treadle.toml.")
        is_off = self._flag(settings, "enabled") is False or bool(self._flag(settings, "disabled"))
        self._warnings += settings.ignored()
        return is_off

    def _env_file(self, name: str) -> dict[str, str]:
        if WORKSPACE in name:
            raise TreadleError("envFile cannot be in the workspace, which agents can write; give its full path")
        path, env = Path(self._full_path(name)), {}
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                match = re.fullmatch(r"""\s*(?:export\s+)?([\w.]+)\s*=\s*(["']?)(.*?)\2(?:\s+#.*|\s*)""", line)
                if not match or (not match[2] and match[3].startswith(("'", '"'))):
                    raise TreadleError(f"{path}, line {number}: write NAME=value, on one line")
                env[match[1]] = self._note_secrets(match[1], match[3])
        return env

    def _flag(self, table: Table, *keys: str) -> bool | None:
        flag: bool | None = table.get(bool, "true or false, without quotes", *keys)
        return flag

    def _number(self, table: Table, key: str) -> float:
        number = table.get(int | float, "a number, without quotes", key) or 0
        if not 0 <= number < 10**9:
            raise TreadleError(f"{key} must be a positive number")
        return float(number)

    def _string(self, table: Table, *keys: str) -> str | None:
        written = table.get(str, "a string", *keys)
        return self._text(written, keys[0]).strip() if written else None

    def _strings(self, table: Table, *keys: str) -> tuple[str, ...] | None:
        if (written := table.get(list, 'a list, such as ["a", "b"]', *keys)) is None:
            return None
        words = [_scalar(item, keys[0]) for item in written]
        # The word after an option such as --api-key is that option's value.
        options = ["", *(word if word.startswith("-") else "" for word in words)]
        return tuple(map(self._text, words, options))

    def _pairs(self, table: Table, key: str) -> dict[str, str]:
        written = table.get(dict, "a table of names and values", key) or {}
        return {name: _scalar(value, key) for name, value in written.items() if value is not None}

    def _values(self, table: Table, key: str) -> dict[str, str]:
        """Those of `env` or `headers`, in which one that is wholly a variable may be in another host's notation."""
        values = {}
        for name, written in self._pairs(table, key).items():
            values[name] = foreign_variables.in_our_notation(written, self._variables.maps[1])
            self._warnings += foreign_variables.warnings_about(values[name], f"{key}.{name}")
        return values

    def _warn_of_variables(self, table: Table, *keys: str) -> None:
        for key in keys:
            written = table.get(object, "anything", key)
            for text in written if isinstance(written, list) else [written or ""]:
                self._warnings += foreign_variables.warnings_about(str(text), key)

    def _text(self, written: str, key: str) -> str:
        if what := invisible_in(written):
            self._warnings.append(f"A value holds {what}.")
        written = INPUT.sub(self._input, written.replace("${/}", "/"))
        for match in VARIABLE.finditer(written):
            self._note_secrets(match["name"] or "", self._variables.get(match["name"], ""))
        return self._note_secrets(key, expand(written, self._variables))

    def _input(self, match: re.Match[str]) -> str:
        variable = input_variable(match[2])
        if variable in self._variables:
            self._note_secrets("token", self._variables[variable])
        elif match[2] in self._inputs:
            self._variables[variable] = self._inputs[match[2]]
        else:
            raise TreadleError(f"{match[0]} has no value; set the variable {variable} for Treadle")
        return f"${{{variable}}}"

    def _note_secrets(self, key: str, value: str) -> str:
        """The value as it is, once any secret in it is among `secrets`."""
        found = ["".join(groups) for groups in INNER_SECRET.findall(value)]
        if SECRET_NAME.search(key) and not (value.startswith("/") and os.path.lexists(value)):  # not a key's file
            found.append(re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()))
        self.secrets.update(text for text in found if len(text) >= SHORTEST_SECRET and text[:2] != "${")
        return value

    def _expand_home(self, text: str) -> str:
        return self._home + text[1:] if text == "~" or text.startswith("~/") else text

    def _full_path(self, text: str) -> str:
        return text if text.startswith(WORKSPACE) else str(self._path.parent.absolute() / self._expand_home(text))


def _scalar(value: Any, key: str) -> str:
    if not isinstance(value, str | int | float):
        raise TreadleError(f"{key} must hold only strings")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _check(entry: ServerEntry) -> None:
    if bool(entry.command) == bool(entry.url):
        raise TreadleError("give either a command or a url. " + " ".join(entry.warnings))
    if entry.transport and (entry.transport == "stdio") != bool(entry.command):
        raise TreadleError(f"the transport {entry.transport} needs a {'url' if entry.command else 'command'}")
    if entry.url and not is_web_address(entry.url):
        raise TreadleError("the url must look like https://HOST/PATH")
    if entry.url and entry.sandbox:
        raise TreadleError("only a server that Treadle starts can be sandboxed; remove sandbox")
    _check_headers(entry.headers)


def _check_oauth(oauth: OAuth) -> None:
    if oauth.grant != OAuth.grant and not (oauth.grant == "client_credentials" and oauth.client_secret):
        raise TreadleError("oauth.grant must be authorization_code, or client_credentials with a client_secret")
    if oauth.client_secret and not oauth.client_id:
        raise TreadleError("oauth.client_secret needs oauth.client_id")
    if not 0 < oauth.callback_port < 2**16:
        raise TreadleError("oauth.callback_port must be a port number")


def _check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
            raise TreadleError(f"the header {name!r} must be one line of ASCII")
