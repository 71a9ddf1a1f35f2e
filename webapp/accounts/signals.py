"""Disabling a person ends their sessions and links, and enabling them again brings none back."""

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session
from django.db.models.signals import pre_save
from django.dispatch import receiver
from django.utils import timezone

from webapp.accounts.models import SignInLink, User


@receiver(pre_save, sender=User)
def end_sessions_of_the_disabled(instance: User, **_: object) -> None:
    """This also runs when a person is enabled again, to end a sign-in that was under way as they were disabled."""
    if instance.pk and (not instance.is_active or User.objects.filter(pk=instance.pk, is_active=False).exists()):
        SignInLink.objects.filter(user=instance).delete()
        end_sessions(instance)


def end_sessions(person: User) -> None:
    # Django keeps a session's person only inside its signed data.
    live = Session.objects.filter(expire_date__gt=timezone.now())
    own = [one.pk for one in live.iterator() if one.get_decoded().get(SESSION_KEY) == str(person.pk)]
    Session.objects.filter(pk__in=own).delete()
