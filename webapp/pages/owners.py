"""The page that is written for a job's owner, and the settings of mail to owners."""

import re
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from reliability.models import AlertTarget, Message, OwnerAddress
from reliability.owners.addresses import MAX_ADDRESSES, remove_address, set_address, validate_address, validate_name
from reliability.owners.advice import advice_on_attempt, advise_owner
from reliability.owners.messages import advice_in, messages_about
from reliability.owners.troubles import assess_all, attempts_of_job, most_telling
from webapp.accounts.access import visible_attempts
from webapp.accounts.permissions import for_admins, for_viewers, principal_of
from webapp.notifications.chat_text import link
from webapp.notifications.owner_mail import LINK_LIFETIME, notice_of_link, owner_text
from webapp.pages.forms import announce
from webapp.pagination import page_of

NO_MAIL = "none"


@for_viewers
@require_safe
def owner_page(request: HttpRequest, pk: int) -> HttpResponse:
    attempts = visible_attempts(principal_of(request))
    attempt = get_object_or_404(attempts.select_related("cluster"), pk=pk, verdict__isnull=False)
    mail = [(message, owner_text(advice_in(message))) for message in messages_about(attempt)]
    context = {"advice": advice_on_attempt(attempt, attempts), "attempt": attempt, "mail": mail}
    return render(request, "owners/page.html", context | {"cluster": attempt.cluster})


@never_cache
@require_safe
def linked_page(request: HttpRequest, key: str) -> HttpResponse:
    """Whoever has the link sees what the mail said, as it stands now, and no more."""
    if not (notice := notice_of_link(key)):
        return render(request, "owners/expired.html", {"days": LINK_LIFETIME.days}, status=404)
    attempts = attempts_of_job(notice.cluster.attempts.all(), notice.job, notice.user, notice.updated_at)
    if not (assessed := assess_all(attempts)):
        raise Http404
    advice = advise_owner(most_telling(assessed), assessed)
    return render(request, "owners/page.html", {"advice": advice, "cluster": notice.cluster})


class AddressesForm(forms.Form):
    addresses = forms.CharField(
        label="Users and their addresses",
        widget=forms.Textarea({"rows": 4, "placeholder": f"ann ann.lee@example.org\nci-bot {NO_MAIL}"}),
        help_text=f"On each line, a scheduler's username and an address. Write “{NO_MAIL}” to send a user no mail.",
    )

    def clean_addresses(self) -> dict[str, str]:
        lines = self.cleaned_data["addresses"].removeprefix("\ufeff").splitlines()
        if len(lines) > MAX_ADDRESSES:
            raise ValidationError(f"Give at most {MAX_ADDRESSES:,} lines at a time.")
        addresses = {}
        for number, line in enumerate(lines, 1):
            try:
                addresses.update(_read_line(line))
            except ValidationError as error:
                raise ValidationError(f"Line {number}: {error.messages[0]}") from None
        return addresses


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def settings_page(request: HttpRequest) -> HttpResponse:
    form = AddressesForm(request.POST or None, label_suffix="")
    if form.is_valid():
        with transaction.atomic():
            given = form.cleaned_data["addresses"].items()
            changed = sum(set_address(principal_of(request), user, address) for user, address in given)
        announce(request, f"Saved {changed:,} address{'es' * (changed > 1)}.", changed=bool(changed))
        return redirect("settings-owners")
    mail = Message.objects.filter(notice__isnull=False).select_related("cluster")
    context: dict[str, Any] = {
        "form": form,
        "targets": AlertTarget.objects.filter(mails_owners=True).select_related("cluster").order_by("name"),
        "addresses": OwnerAddress.objects.order_by("user"),
        "page": page_of(mail, "created_at", request.GET),
        "has_links": bool(link("/")),
    }
    return render(request, "owners/settings.html", context, status=400 if form.errors else 200)


@for_admins
@require_POST
def delete_address(request: HttpRequest, pk: int) -> HttpResponse:
    remove_address(principal_of(request), get_object_or_404(OwnerAddress, pk=pk))
    messages.success(request, "Removed the address. The pattern now applies to that user.")
    return redirect("settings-owners")


def _read_line(line: str) -> dict[str, str]:
    """Two columns from a spreadsheet read as well as two words."""
    match [cell.strip('"') for cell in re.findall(r"[^\s,;]+", line)]:
        case []:
            return {}
        case [user, address]:
            validate_name(user)
            if address.lower() == NO_MAIL:
                return {user: ""}
            validate_address(address)
            return {user: address}
    raise ValidationError("Give a user's name and one address.")
