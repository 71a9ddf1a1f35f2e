"""What the forms that change things share: each leads back to its page, and an error keeps what was typed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from attribution.masking import sanitize
from reliability.audit import Actor
from reliability.review.validation import MAX_TEXT_LENGTH, ConflictError
from webapp.accounts.permissions import principal_of
from webapp.accounts.sessions import is_own_address


def text_field(label: str, *, required: bool = False, help_text: str = "", placeholder: str = "") -> forms.CharField:
    widget = forms.Textarea({"rows": 3, "placeholder": placeholder})
    return forms.CharField(
        label=label, required=required, max_length=MAX_TEXT_LENGTH, help_text=help_text, widget=widget
    )


class ForgetsRefusedAddress(forms.BaseForm):
    """A refused `url` is not shown again, since it may hold a password or a token."""

    def full_clean(self) -> None:
        super().full_clean()
        if "url" in self.errors:
            self.data = self.data.copy()  # type: ignore[attr-defined]
            self.data["url"] = ""


class ChangeForm(forms.Form):
    """A subclass names the change and makes it, by calling `reliability.review`."""

    title = ""
    button = "Save"
    advice = ""
    address = ""  # where the form is posted
    redirect_to = ""  # the next page, if it is not the page that the form came from
    undo_address = ""  # `make_change` may set it, to put an Undo button that posts there in its message

    def __init__(self, data: QueryDict | None, key: str, initial: Mapping[str, Any] | None = None) -> None:
        """`key` is the id of its dialog, and keeps the ids of its fields apart from those of the page's other forms."""
        super().__init__(data, auto_id=f"{key}-%s", initial=dict(initial or {}))
        self.key = key

    def make_change(self, actor: Actor) -> str:
        """Returns what was done, in words, or an empty string if everything was already as asked."""
        raise NotImplementedError

    def current_versions(self) -> Mapping[str, list[str]]:
        """The hidden values with which the form can be sent again, once its sender has been told of a conflict."""
        return {}


def submit(request: HttpRequest, form: ChangeForm) -> HttpResponse:
    status = 400
    try:
        if form.is_valid():
            with transaction.atomic():
                outcome = form.make_change(principal_of(request))
            announce(request, outcome, undo=form.undo_address)
            return redirect(form.redirect_to or return_address(request))
    except ConflictError as conflict:
        status, data = 409, request.POST.copy()
        for name, values in form.current_versions().items():
            data.setlist(name, values)
        form.data = data
        form.add_error(None, conflict)
    except ValidationError as error:
        form.add_error(None, error.messages)
    return render_form(request, form, status)


def announce(request: HttpRequest, outcome: str, *, changed: bool = True, undo: str = "") -> None:
    """Tell the person, on the next page, what was done. An Undo button posts to `undo`, with `next`."""
    if outcome and changed:
        messages.success(request, outcome, extra_tags=undo)
    else:
        messages.info(request, "Nothing was changed, because it was already as you asked.")


def render_form(request: HttpRequest, form: ChangeForm, status: int = 200) -> HttpResponse:
    """The form on a page of its own."""
    return render(request, "review/form_page.html", {"form": form, "back": return_address(request)}, status=status)


def return_address(request: HttpRequest) -> str:
    address = request.POST.get("next", "")
    return address if is_own_address(address) else reverse("incidents")


@contextmanager
def errors_as_messages(request: HttpRequest) -> Iterator[None]:
    """Tell the person, on the next page, that a change was refused."""
    try:
        yield
    except ValidationError as error:
        messages.error(request, sanitize(" ".join(error.messages)))
