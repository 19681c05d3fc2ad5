"""What makes ordinary programs use the proxy, and trust it, with no setting."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path

from treadle_servers.sandbox.layout import FILES
from treadle_servers.sandbox.network.listening import PROXY_ADDRESS

BUNDLE = "ca-certificates.crt"  # its name among a layout's files

_PROXY = "http://{}:{}".format(*PROXY_ADDRESS)
_PROXIES = {"http_proxy": _PROXY, "https_proxy": _PROXY, "no_proxy": "localhost,.localhost,127.0.0.1,::1,0.0.0.0"}
# OpenSSL, Python, uv and Go; requests; curl; pip; git; Node; npm; cargo; the AWS tools.
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "npm_config_cafile", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")

VARIABLES = {
    **_PROXIES,
    **{name.upper(): value for name, value in _PROXIES.items()},
    **dict.fromkeys(_BUNDLE_VARIABLES, str(FILES / BUNDLE)),
    "NODE_USE_ENV_PROXY": "1",  # for `fetch`, in the releases of Node that have it
}


def bundle(own_authority: str) -> str:
    """The sandbox's own authority, and those that commands would trust outside. A key beside them is left behind."""
    defaults = ssl.get_default_verify_paths()
    named = (os.environ.get(name) for name in ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"))
    files = [Path(name) for name in (defaults.cafile, *named) if name]
    if defaults.capath and (not defaults.cafile or defaults.openssl_capath_env in os.environ):
        files += Path(defaults.capath).glob("*.[0-9]")
    certificates = _CERTIFICATE.findall(own_authority.encode())
    for file in dict.fromkeys(files):
        with suppress(OSError):
            certificates += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(certificates)).decode()
