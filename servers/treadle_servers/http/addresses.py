"""Which addresses may be connected to, and which host gets which secret. Pure: nothing here touches the network."""

import ipaddress
import re
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from treadle_servers.settings import HttpAccess

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Python counts these as global. The last is Azure's service for its own machines.
_NOT_PUBLIC = [ipaddress.ip_network(network) for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]
_ENTRY = re.compile(r"(?:https?://)?(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.*-]+))(?::(?P<port>[0-9]{1,5}))?/?")


def refusal(access: HttpAccess, host: str, port: int, address: Address, *, is_ours: bool = False) -> str | None:
    """Why `host` may not be reached at `address`, if it may not. `is_ours` says that this machine has the address."""
    address = unmapped(address)
    if port in access.blocked_ports and (is_ours or address.is_loopback or address.is_unspecified):
        return f"port {port} of this machine is the operator's own, and is never reached"
    if is_public(address) or any(names(entry, host, port, address) for entry in access.private_hosts):
        return None
    where = host if host == str(address) else f"{host} ({address})"
    return f"{where} is a loopback, private or link-local address. The operator can name it in private_hosts"


def secret_headers(access: HttpAccess, scheme: str, host: str, port: int, address: Address | None) -> dict[str, str]:
    """The configured headers for this host. They never cross the public network in the clear.

    `address` is None where an upstream proxy resolves the name, so that it may be public.
    """
    if scheme != "https" and (address is None or is_public(address)):
        return {}
    mine = (headers for entry, headers in access.headers.items() if names(entry, host, port, address))
    return {name: value for headers in mine for name, value in headers.items()}


def is_public(address: Address) -> bool:
    address = unmapped(address)
    if isinstance(address, IPv6Address):
        if inner := IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and not any(address in net for net in _NOT_PUBLIC)


def unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def names(entry: str, host: str, port: int, address: Address | None) -> bool:
    """A network covers whatever resolves into it. Any other entry must name the host as the URL does."""
    entry, host = entry.strip().lower(), host.lower().rstrip(".")
    if network := network_in(entry, port):
        if "/" in entry and _network(entry):
            return address is not None and unmapped(address) in network
        return _network(host) == network
    parts = _ENTRY.fullmatch(entry)
    return bool(parts and parts["name"] and _covers_port(parts, port) and _matches(parts["name"].rstrip("."), host))


def network_in(entry: str, port: int) -> Network | None:
    """The address or the network that an entry spells out, if it does, and does so for this port."""
    entry = entry.strip().lower()
    if network := _network(entry):
        return network
    parts = _ENTRY.fullmatch(entry)
    return _network(parts["v6"] or parts["name"]) if parts and _covers_port(parts, port) else None


def _covers_port(entry: re.Match[str], port: int) -> bool:
    return int(entry["port"] or port) == port


def _matches(pattern: str, host: str) -> bool:
    means_addresses = re.fullmatch(r"[0-9][0-9.*]*", pattern)  # "10.*" does not cover the name 10.example.com.
    return fnmatchcase(host, pattern) and not (means_addresses and _network(host) is None)


def problem_with(entry: str) -> str | None:
    if _network(entry.strip()) or _ENTRY.fullmatch(entry.strip().lower()):
        return None
    return f"{entry!r} is not a host. Write NAME, NAME:PORT, *.DOMAIN, or a network such as 10.0.0.0/8."


def _network(text: str) -> Network | None:
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None
