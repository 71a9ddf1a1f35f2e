"""Checks of the OpenID provider's settings. No error repeats a value, which may be a secret in the wrong variable."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured


def check_provider_settings(issuer: str, client_id: str, client_secret: str) -> None:
    given = {"ISSUER": issuer, "CLIENT_ID": client_id, "CLIENT_SECRET": client_secret}
    if not any(given.values()):
        return
    if missing := [f"FIRSTFAULT_OIDC_{name}" for name, value in given.items() if not value]:
        raise ImproperlyConfigured(f"OpenID Connect also needs {' and '.join(missing)}.")
    for name, value in given.items():
        if not (value.isascii() and value.isprintable()):
            raise ImproperlyConfigured(f"FIRSTFAULT_OIDC_{name} must be one line of ASCII. Copy it again.")
    if not is_safe_address(issuer):
        raise ImproperlyConfigured(
            "FIRSTFAULT_OIDC_ISSUER must be an address such as https://id.example.org/realms/hpc, with no password in "
            "it. Only a provider on this machine may use http://."
        )
    if any(part in issuer for part in ("/.well-known/", "?", "#")):
        raise ImproperlyConfigured("FIRSTFAULT_OIDC_ISSUER is the issuer alone, without /.well-known/, ? or #.")


def is_safe_address(address: str) -> bool:
    """Whether secrets can be sent there unread."""
    with suppress(ValueError):
        parts = urlsplit(address)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc or " " in address:
            return False
        if parts.scheme == "http":
            return parts.hostname == "localhost" or ip_address(parts.hostname).is_loopback
        return parts.scheme == "https"
    return False
