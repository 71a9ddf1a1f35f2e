"""The text of mail to a job's owner, and its link, which opens the owner's page with no account."""

from datetime import timedelta
from uuid import UUID

from django.core.signing import BadSignature, TimestampSigner
from django.urls import reverse

from reliability.models import OwnerNotice
from reliability.owners.advice import OwnerAdvice
from webapp.accounts.tokens import TOKEN_PREFIX
from webapp.notifications.chat_text import link, paragraphs

LINK_LIFETIME = timedelta(days=30)


def owner_link(notice: OwnerNotice) -> str:
    """It begins like a token, so that the service's log masks it."""
    return link(reverse("owner-link", args=[_signer().sign(TOKEN_PREFIX + notice.key.hex)]))


def notice_of_link(key: str) -> OwnerNotice | None:
    try:
        signed = _signer().unsign(key, max_age=LINK_LIFETIME)
    except BadSignature:
        return None
    return OwnerNotice.objects.filter(key=UUID(signed.removeprefix(TOKEN_PREFIX))).select_related("cluster").first()


def owner_text(advice: OwnerAdvice, address: str = "") -> str:
    """`address` is that of the owner's page. The root line stays as it was logged, so that it can be searched for."""
    root = advice.root
    return paragraphs(
        advice.correction,
        f"{advice.title}, and {advice.whose}.",
        advice.summary,
        f"{root.label}, in {root.source}:\n\n    {root.text}" if root else "",
        _list("What to do", advice.steps),
        _list("The rest of the job", advice.other_attempts),
        f"The job's page, open with no account for {LINK_LIFETIME.days} days:\n{address}" if address else "",
        advice.note,
    )


def _list(heading: str, items: tuple[str, ...]) -> str:
    return "\n- ".join([f"{heading}:", *items]) if items else ""


def _signer() -> TimestampSigner:
    return TimestampSigner(salt="owner's page")
