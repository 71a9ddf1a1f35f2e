"""The format of the service's own log, which masks tokens and sign-in links anywhere in a record."""

import logging
import re
import sys
from smtplib import SMTPException
from ssl import SSLError

from attribution.masking import MASK, mask_secrets

# This also matches a token that was cut short or mistyped, which gives away most of the real one.
_IN_AN_ADDRESS = re.compile(r"(?i)((?:/|%2F)sign-in(?:/|%2F)|(?:/|%2F|=)(?=ff_))[\w%-]{20,}")
MAIL_ERROR = "Socket Exception: "


def without_tokens(text: str) -> str:
    return mask_secrets(_IN_AN_ADDRESS.sub(rf"\1{MASK}", text))


class MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_tokens(super().format(record))


class MailErrorFilter(logging.Filter):
    """Apprise says why a mail server refused only in a debugging line. Its other such lines hold secrets."""

    def filter(self, record: logging.LogRecord) -> bool:
        is_refusal = isinstance(sys.exception(), SMTPException | SSLError) and str(record.msg).startswith(MAIL_ERROR)
        return is_refusal or record.levelno >= logging.WARNING
