"""Saves a form once however often it arrives, and tells the browser when it may forget the form's draft."""

import re
import time
from datetime import timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib import messages
from django.contrib.messages.storage.base import Message
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django_htmx.http import HttpResponseClientRedirect

from webapp.accounts.models import LastSubmission, User
from webapp.accounts.sessions import Handler, form_page_of

SAVED_COOKIE = "firstfault_saved"
REPEAT_WINDOW = timedelta(minutes=10)
MAX_WAIT_SECONDS, POLL_SECONDS = 30, 0.05
_CLAIM = "firstfault.submission"  # the key in request.META


class _Claim(NamedTuple):
    digest: str
    earlier_messages: int  # how many were waiting to be shown before the view ran


class SaveOnce:
    """A form counts as saved if its view redirects without an error message, reports a success, or answers 201."""

    def __init__(self, get_response: Handler) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        response = self._get_response(request)
        if claim := request.META.get(_CLAIM):
            _finish(request, claim.digest, response, _messages_of(request)[claim.earlier_messages :])
        return response

    def process_view(self, request: HttpRequest, view: Any, *_: object) -> HttpResponseBase | None:
        if request.method != "POST" or getattr(view, "csrf_exempt", False) or not isinstance(request.user, User):
            return None
        if "csrfmiddlewaretoken" not in request.POST:  # it came from no page
            return None
        digest, deadline = _digest_of(request), time.monotonic() + MAX_WAIT_SECONDS
        # A browser shows only the answer to the last click, so that one waits for the outcome of the first.
        while (first := _claim(request.user, digest)) is not None:
            if first.next_page or time.monotonic() > deadline:
                return _answer_repeat(request, first)
            time.sleep(POLL_SECONDS)
        request.META[_CLAIM] = _Claim(digest, len(_messages_of(request)))
        return None


def _digest_of(request: HttpRequest) -> str:
    """Each showing of a form has its own `submission` or CSRF token. The hash is keyed, since fields hold secrets."""
    files = [(file.name, file.size) for name in request.FILES for file in request.FILES.getlist(name)]
    sent = ascii([request.get_full_path(), sorted(request.POST.lists()), files])
    return salted_hmac("form submission", sent, algorithm="sha256").hexdigest()


def _claim(person: User, digest: str) -> LastSubmission | None:
    """Make this the person's last submission. If it already is, return its record."""
    now = timezone.now()
    fresh = {"digest": digest, "sent_at": now, "next_page": "", "outcome": "", "undo": ""}
    last, is_new = LastSubmission.objects.get_or_create(person=person, defaults=fresh)
    other = LastSubmission.objects.filter(person=person).exclude(digest=digest, sent_at__gt=now - REPEAT_WINDOW)
    if is_new or other.update(**fresh):
        return None
    return last if last.digest == digest else LastSubmission()  # its twin claimed it a moment ago


def _finish(request: HttpRequest, digest: str, response: HttpResponseBase, told: list[Message]) -> None:
    claimed, levels = LastSubmission.objects.filter(digest=digest), {message.level for message in told}
    next_page = response.get("Location") or response.get("HX-Redirect")
    is_saved = next_page or response.status_code == HTTPStatus.CREATED or messages.SUCCESS in levels
    if not is_saved or messages.ERROR in levels:
        claimed.update(digest="")  # so that it can be tried again
        return
    undo = next((message.extra_tags for message in told if message.extra_tags), "")
    claimed.update(next_page=next_page or form_page_of(request), outcome=" ".join(map(str, told)), undo=undo)
    _confirm_saved(request, response)


def _answer_repeat(request: HttpRequest, first: LastSubmission) -> HttpResponseBase:
    redirect = HttpResponseClientRedirect if "HX-Request" in request.headers else HttpResponseRedirect
    response = redirect(first.next_page or form_page_of(request))
    if first.next_page:
        text = f"{first.outcome} The form was sent twice, and only the first time counted."
        messages.info(request, text.strip(), extra_tags=first.undo)
        _confirm_saved(request, response)
    else:
        messages.warning(request, "The form was sent twice, and the first is still being saved. Reload in a moment.")
    return response


def _confirm_saved(request: HttpRequest, response: HttpResponseBase) -> None:
    if re.fullmatch(r"[0-9-]{1,40}", submission := request.POST.get("submission", "")):
        response.set_cookie(SAVED_COOKIE, submission, secure=settings.SESSION_COOKIE_SECURE, samesite="Lax")


def _messages_of(request: HttpRequest) -> list[Message]:
    """Reading them does not count as showing them."""
    storage: Any = messages.get_messages(request)
    was_shown, found = storage.used, list(storage)
    storage.used = was_shown
    return found
