"""A certificate authority for one sandbox. Its key is made in the proxy's memory, and is never written to a file."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from treadle_servers._linux import memfd_create
from treadle_servers.sandbox.network.destinations import Destination

_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Treadle sandbox {os.urandom(4).hex()}")
        certificate = (
            self._begin(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.certificate = certificate.public_bytes(Encoding.PEM).decode()
        self.context_for = lru_cache(maxsize=64)(self._context_for)

    def _context_for(self, destination: Destination) -> ssl.SSLContext:
        """For the proxy to end TLS as this host."""
        key, address = ec.generate_private_key(ec.SECP256R1()), destination.address
        # Behind a proxy, npm checks the certificate of a bare address against the name localhost.
        hosts = [x509.IPAddress(address), x509.DNSName("localhost")] if address else [x509.DNSName(destination.host)]
        certificate = (
            self._begin(_name(destination.host[:64]), key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with os.fdopen(memfd_create("certificate"), "wb", buffering=0) as memory:  # `ssl` loads only from a path.
            memory.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            memory.write(certificate.public_bytes(Encoding.PEM))
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
        return context

    def _begin(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
