"""Who may do what: people, tokens and sign-in links. Also the last form that each person sent."""

import hashlib
from typing import ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from ingest.models.fields import NameField
from ingest.readers.jobs.records import JOB_ID


class Role(models.TextChoices):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"
    INGEST = "ingest"  # tokens only
    PROBE = "probe"  # tokens only


PEOPLE_ROLES = [Role.VIEWER, Role.REVIEWER, Role.ADMIN]


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a fast hash is enough and lets them be looked up."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Principal(models.Model):
    """A person or a token. A limited viewer sees the jobs of any of its Slurm accounts or users."""

    role = models.CharField(max_length=16, choices=Role, default=Role.VIEWER)
    slurm_accounts = models.JSONField(default=list, blank=True)
    slurm_users = models.JSONField(default=list, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        abstract = True

    @property
    def key(self) -> str:
        """A permanent name for the person or token, in records such as `Upload.sender_key`."""
        return f"{self._meta.model_name}:{self.pk}"

    @property
    def is_limited(self) -> bool:
        return bool(self.slurm_accounts or self.slurm_users)

    @property
    def can_read(self) -> bool:
        return self.role in PEOPLE_ROLES

    @property
    def can_read_fleet(self) -> bool:
        """A node's history tells of every team's jobs, so a limited viewer may not read it."""
        return self.can_read and not self.is_limited

    @property
    def can_review(self) -> bool:
        return self.role in (Role.REVIEWER, Role.ADMIN)

    @property
    def can_upload(self) -> bool:
        return self.role in (Role.REVIEWER, Role.ADMIN, Role.INGEST)

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    def clean(self) -> None:
        super().clean()
        if self.is_limited and self.role != Role.VIEWER:
            raise ValidationError({"role": "Only a viewer can be limited to some Slurm accounts or users."})


class User(Principal, AbstractBaseUser):
    username = NameField(
        max_length=150,
        unique=True,
        validators=[UnicodeUsernameValidator()],
        error_messages={"unique": "Someone already has that name."},
    )
    role = models.CharField(max_length=16, choices=[(r.value, r.label) for r in PEOPLE_ROLES], default=Role.VIEWER)
    is_active = models.BooleanField(default=True)

    USERNAME_FIELD = "username"

    objects: ClassVar[BaseUserManager[Self]] = BaseUserManager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                Lower("username"), name="one_person_a_name", violation_error_message="Someone already has that name."
            )
        ]

    def __str__(self) -> str:
        return self.username

    @property
    def browser_key(self) -> str:
        """Whose the drafts in a browser are. The time tells apart installations that have had the same address."""
        return f"{self.pk}-{self.created_at.timestamp():.0f}"

    @property
    def has_password(self) -> bool:
        return bool(self.password) and self.has_usable_password()

    def clean(self) -> None:
        super().clean()
        admins = User.objects.filter(role=Role.ADMIN, is_active=True)
        steps_down = self.pk and not (self.is_admin and self.is_active) and admins.filter(pk=self.pk).exists()
        if steps_down and not admins.exclude(pk=self.pk).exists():
            raise ValidationError({"role": f"{self.username} is the only admin. Make someone else an admin first."})


def reviewers() -> models.QuerySet[User]:
    """The people to whom an incident can be assigned."""
    return User.objects.filter(is_active=True, role__in=[Role.REVIEWER, Role.ADMIN]).order_by("username")


class Token(Principal):
    """A credential for programs. It takes the place of `request.user`, so that one set of rules serves both."""

    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    prefix = models.CharField(max_length=12, editable=False)  # lets its holder tell which token is theirs
    cluster = models.ForeignKey("ingest.Cluster", null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    job = models.CharField(max_length=150, blank=True, default="", db_index=True)  # of a probe token
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)

    is_authenticated = True
    is_anonymous = False

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(revoked_at=None), name="one_live_token_a_name")
        ]

    def __str__(self) -> str:
        return f"token {self.name}"  # after a colon, the name would be masked as a secret

    def clean(self) -> None:
        super().clean()
        if self.role == Role.INGEST and self.cluster_id is None:
            raise ValidationError({"cluster": "An ingest token writes to one cluster: name it."})
        if self.role == Role.PROBE and not (self.cluster_id and JOB_ID.fullmatch(self.job)):
            raise ValidationError({"job": "A probe token reports on one job: name the cluster and the job's id."})
        if self.role != Role.PROBE and self.job:
            raise ValidationError({"job": "Only a probe token is tied to a job."})
        if self.role not in (Role.INGEST, Role.PROBE) and self.cluster_id is not None:
            raise ValidationError({"cluster": "Only an ingest token is tied to a cluster, or a probe's."})
        if Token.objects.filter(name=self.name, revoked_at=None).exclude(pk=self.pk).exists():
            raise ValidationError({"name": f"A token named {self.name} is in use. Revoke it, or choose another name."})


class SignInLink(models.Model):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"sign-in link for {self.user}"


class LastSubmission(models.Model):
    """The last form that a person sent, by which a double click is recognised and given the same answer."""

    person = models.OneToOneField(User, on_delete=models.CASCADE, primary_key=True, related_name="+")
    digest = models.CharField(max_length=64, blank=True)  # empty if the form was refused
    sent_at = models.DateTimeField()
    next_page = models.TextField(blank=True)  # empty until it is saved
    outcome = models.TextField(blank=True)  # the message that said what was done
    undo = models.TextField(blank=True)  # the address of that message's Undo button

    def __str__(self) -> str:
        return f"last form of {self.person}"
