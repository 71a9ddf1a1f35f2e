"""A model field for credentials, which the database holds only encrypted."""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.db import models

MARKER = "fernet:"
WRONG_KEY = (
    "It was encrypted under a key that this process does not have. Set FIRSTFAULT_ENCRYPTION_KEY to that key and "
    "restart, or enter it again."
)


class Undecryptable(str):
    """Ciphertext that no configured key opens. It is saved back unchanged, so the right key can still open it."""

    def __str__(self) -> Self:
        return self


class EncryptedField(models.TextField[str, str]):
    """Check a value for `Undecryptable` before using it. A query can only test this field for being empty."""

    def from_db_value(self, value: str | None, *_: object) -> str | None:
        if not value:
            return value
        try:
            return _cipher(tuple(settings.ENCRYPTION_KEYS)).decrypt(value.removeprefix(MARKER).encode()).decode()
        except InvalidToken:
            return Undecryptable(value)

    def get_prep_value(self, value: Any) -> Any:
        if not value or isinstance(value, Undecryptable):
            return value and str.__str__(value)
        return MARKER + _cipher(tuple(settings.ENCRYPTION_KEYS)).encrypt(str(value).encode()).decode()


@cache
def _cipher(keys: Sequence[str]) -> MultiFernet:
    """The first key encrypts, and any of them decrypts."""
    derived = (HKDF(SHA256(), 32, salt=None, info=b"firstfault credentials").derive(key.encode()) for key in keys)
    return MultiFernet(Fernet(base64.urlsafe_b64encode(key)) for key in derived)
