"""The certificate of `serve --tls`: the site's own, or else a self-signed one that is made on the first start."""

import ipaddress
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from webapp.data_folder import file_lock, make_private, write_private

CERTIFICATE, KEY = "tls-certificate.pem", "tls-key.pem"
LIFETIME = timedelta(days=3650)


class CertificateError(Exception):
    pass


class Certificate(NamedTuple):
    file: Path
    key_file: Path
    fingerprint: str  # SHA-256
    self_signed: str  # in PEM form, if clients must be given it; otherwise empty


def certificate_in(folder: Path, hosts: Sequence[str]) -> Certificate:
    """An existing certificate is never replaced, because clients have been told to trust it."""
    file, key_file = folder / CERTIFICATE, folder / KEY
    try:
        with file_lock(folder, "tls"):
            if not file.exists() and not key_file.exists():
                _make(file, key_file, hosts)
        make_private(key_file)
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, key_file, password="")
        own = x509.load_pem_x509_certificate(file.read_bytes())
    except (OSError, ValueError) as error:
        raise CertificateError(
            f"{file} and {key_file} must be a certificate and its key, in PEM form and with no password ({error}). "
            "Delete both to get a self-signed one."
        ) from error
    self_signed = own.public_bytes(serialization.Encoding.PEM).decode() if own.issuer == own.subject else ""
    return Certificate(file, key_file, own.fingerprint(hashes.SHA256()).hex(":").upper(), self_signed)


def _make(file: Path, key_file: Path, hosts: Sequence[str]) -> None:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    serial = x509.random_serial_number()
    # A client that trusts two servers looks each one's certificate up by its subject.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Firstfault {serial:x}")])
    names = [_alternative_name(host) for host in dict.fromkeys(hosts) if host and host != "*"]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, now - timedelta(days=1), now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        # Trusting it must not let its key vouch for any other site.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    write_private(key_file, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    write_private(file, certificate.public_bytes(pem))


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(f"*{host}" if host.startswith(".") else host)  # Django's way to say any subdomain
