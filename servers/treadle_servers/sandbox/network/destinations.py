"""Where a command wants to go, in one spelling, so that two ways to name a host can be compared."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from treadle_servers.http.addresses import Address, unmapped

DEFAULT_PORTS = {"http": 80, "https": 443}
MAX_AUTHORITY_CHARACTERS = 260

_NAME = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
_AUTHORITY = re.compile(rf"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>{_NAME})\.?)(?::(?P<port>[0-9]{{1,5}}))?")
_OWN_ADDRESSES = ("127.0.0.1", "::1", "0.0.0.0", "::")


@dataclass(frozen=True)
class Destination:
    host: str  # in lower case and with no final dot; an address is in its usual form
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int = 0) -> Self:
        """From HOST or HOST:PORT. Raises ValueError for anything else."""
        parts = _AUTHORITY.fullmatch(authority.lower()) if len(authority) <= MAX_AUTHORITY_CHARACTERS else None
        if not parts or not 0 < (port := int(parts["port"] or default_port)) < 65536:
            raise ValueError(f"{authority[:100]!r} is not a host and a port")
        if parts["v6"]:
            return cls(str(unmapped(ipaddress.IPv6Address(parts["v6"]))), port)
        name = parts["name"]
        with suppress(OSError):  # Resolvers take 2130706433 and 0x7f.1 for addresses too.
            name = socket.inet_ntoa(socket.inet_aton(name))
        return cls(name, port)

    @property
    def address(self) -> Address | None:
        """The host, if it is an address and not a name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_tasks_own(self) -> bool:
        """Inside the sandbox these mean the sandbox, so they must never mean the machine."""
        return self.host in _OWN_ADDRESSES or self.host.rpartition(".")[2] == "localhost"

    def authority(self, scheme: str = "") -> str:
        """As in a URL of that scheme, which leaves out its default port."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS.get(scheme) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return self.authority()


@dataclass(frozen=True)
class Url:
    scheme: str
    destination: Destination
    target: str  # the path and the query, exactly as they were written

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError for anything but a full http:// or https:// URL with no user name in it."""
        parts = urlsplit(text)
        if parts.scheme not in DEFAULT_PORTS or not text.lower().startswith(f"{parts.scheme}://"):
            raise ValueError(f"{text[:100]!r} is not a full http:// or https:// URL")
        target = text[len(f"{parts.scheme}://{parts.netloc}") :]
        destination = Destination.parse(parts.netloc, DEFAULT_PORTS[parts.scheme])
        return cls(parts.scheme, destination, target if target.startswith("/") else f"/{target}")

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.destination.authority(self.scheme)}"

    def __str__(self) -> str:
        return self.origin + self.target
