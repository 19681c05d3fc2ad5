"""The machine's own proxy, where its environment names one."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from treadle_servers.http.addresses import names
from treadle_servers.http.connecting import NotConnected
from treadle_servers.sandbox.network.destinations import DEFAULT_PORTS, Destination


@dataclass(frozen=True)
class Upstream:
    scheme: str
    destination: Destination
    headers: tuple[tuple[str, str], ...]  # its password, if it has one


def proxy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that are set, by their names in lower case, which is the spelling that wins."""
    wanted = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return {name: value for name in wanted if (value := environ.get(name) or environ.get(name.upper()))}


def upstream_for(variables: Mapping[str, str], scheme: str, destination: Destination) -> Upstream | None:
    """The proxy through which to reach a destination, if any. Its loopback is not ours, so that is never sent to it."""
    name = f"{scheme}_proxy" if f"{scheme}_proxy" in variables else "all_proxy"
    is_loopback = destination.address and destination.address.is_loopback
    if name not in variables or is_loopback or _is_exempt(variables.get("no_proxy", ""), destination):
        return None
    try:
        return _parse(variables[name].strip())
    except (KeyError, ValueError):  # The value may hold a password, so it is not quoted.
        raise NotConnected(
            f"Treadle's {name.upper()} is not an http:// or https:// proxy. The operator must correct or unset it."
        ) from None


def _is_exempt(no_proxy: str, destination: Destination) -> bool:
    """Here a name also covers all the names below it, with or without a dot before it."""
    domains = [entry.removeprefix("*.").lstrip(".") for entry in no_proxy.replace(",", " ").split()]
    entries = (*domains, *(f"*.{domain}" for domain in domains))
    return any(names(entry, destination.host, destination.port, destination.address) for entry in entries)


def _parse(url: str) -> Upstream:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    login, _, authority = parts.netloc.rpartition("@")
    password = ("Proxy-Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    destination = Destination.parse(authority, DEFAULT_PORTS[parts.scheme])
    return Upstream(parts.scheme, destination, (password,) if login else ())
