"""Tokens in a URL, as its password or in front of its path, for v2 clients that cannot be given credentials."""

import base64
import logging
import re
from collections.abc import Callable
from contextlib import suppress

from django.http import HttpRequest, HttpResponseBase, JsonResponse

from webapp.accounts.tokens import TOKEN_PREFIX
from webapp.log_format import without_tokens

_PREFIX = re.compile(rf"/+({TOKEN_PREFIX}[^/]*)/*")
_PROTOCOL = re.compile(r"/(?:v2|latest)/")
_RAW_ADDRESSES = ("RAW_URI", "REQUEST_URI", "PATH_INFO")

Respond = Callable[[HttpRequest], HttpResponseBase]


def take_token_from_path(respond: Respond) -> Respond:
    """The first middleware, so that nothing which logs, redirects or shows a request's path ever sees the token."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if prefix := _PREFIX.match(request.path_info):
            request.path = request.path_info = "/" + request.path_info[prefix.end() :]
            request.META.update(dict.fromkeys(_RAW_ADDRESSES, request.path), HTTP_AUTHORIZATION=f"Bearer {prefix[1]}")
            del prefix  # Django's debug page shows local variables
            if not _PROTOCOL.match(request.path):
                return JsonResponse({"detail": "A token in the address opens only the calls under /v2/."}, status=404)
        elif _PROTOCOL.match(request.path_info):
            _take_token_from_password(request)
        return respond(request)

    return middleware


def _take_token_from_password(request: HttpRequest) -> None:
    """HTTP clients send the password of an address in a header, which proxies do not log."""
    scheme, _, credentials = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            password = base64.b64decode(credentials).decode("ascii").partition(":")[2]
            request.META["HTTP_AUTHORIZATION"] = f"Bearer {password}"


def mask_record(record: logging.LogRecord) -> bool:
    """A filter for gunicorn's log, which quotes a request that it could not parse or answer."""
    record.msg, record.args = without_tokens(record.getMessage()), None
    if record.exc_info:
        record.exc_text = without_tokens(logging.Formatter().formatException(record.exc_info))
    return True
