"""Who may do what: people, their identities and groups, tokens and sign-in links. Also each person's last form."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import ClassVar, Self

from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from attribution.masking import sanitize
from ingest.encryption import EncryptedField
from ingest.models import Association, Cluster
from ingest.models.fields import NameField
from ingest.readers.jobs.records import JOB_ID


class Role(models.TextChoices):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"
    INGEST = "ingest"  # tokens only
    PROBE = "probe"  # tokens only


PEOPLE_ROLES = [Role.VIEWER, Role.REVIEWER, Role.ADMIN]  # from the least to the most
PEOPLE_ROLE_CHOICES = [(role.value, role.label) for role in PEOPLE_ROLES]
AccountsByCluster = dict[Cluster, tuple[str, ...]]


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a fast hash is enough and lets them be looked up."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def associations_of(slurm_users: Collection[str]) -> dict[str, AccountsByCluster]:
    rows = Association.objects.filter(user__among=slurm_users).exclude(listing__expires_at__lte=timezone.now())
    found: dict[str, AccountsByCluster] = defaultdict(dict)
    for row in rows.select_related("listing__cluster").order_by("listing__cluster__name", "account"):
        cluster = row.listing.cluster
        found[row.user][cluster] = (*found[row.user].get(cluster, ()), row.account)
    return found


def without_domain(name: str) -> str:
    """Only the site's own domain is taken off, or ann@elsewhere.org would get the jobs of ann."""
    local, _, domain = name.rpartition("@")
    return local.lower() if local and domain and domain.lower() == settings.SSO_DOMAIN else name


def validate_group(name: str) -> None:
    if not name.isprintable() or sanitize(name) != name:
        raise ValidationError("A group's name is one line of text, and holds no password or token.")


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

    @cached_property
    def associations(self) -> AccountsByCluster:
        """Further accounts whose jobs a limited viewer sees, each on one cluster only."""
        return {}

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
    role = models.CharField(max_length=16, choices=PEOPLE_ROLE_CHOICES, default=Role.VIEWER)
    is_active = models.BooleanField(default=True)
    # Such a person signs in at the OpenID provider, never by a password or a link. It spares others a query a page.
    has_identity = models.BooleanField(default=False, editable=False)
    # If this is set, `webapp.accounts.groups` keeps the role and the limits, and no admin has to.
    follows_sign_on = models.BooleanField(default=False)
    groups = models.JSONField(default=list, blank=True, editable=False)  # as single sign-on last gave them
    groups_seen_at = models.DateTimeField(null=True, editable=False)  # in the proxy's header, to within an hour
    sees_all_jobs = models.BooleanField(default=False, editable=False)  # through a group
    slurm_name = models.CharField(max_length=150, blank=True)  # read it through `slurm_user`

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

    @property
    def follows_proxy(self) -> bool:
        return self.follows_sign_on and not self.has_identity

    @property
    def slurm_user(self) -> str:
        """Whose jobs are the person's own, or nothing if single sign-on has not said."""
        return without_domain(self.slurm_name if self.has_identity else self.slurm_name or self.username)

    @property
    def is_limited(self) -> bool:
        """Empty limits mean all jobs only where an admin has left them empty."""
        return self.role == Role.VIEWER and not self.sees_all_jobs if self.follows_sign_on else super().is_limited

    @cached_property
    def associations(self) -> AccountsByCluster:
        return associations_of([self.slurm_user])[self.slurm_user] if self.follows_sign_on and self.is_limited else {}

    def clean(self) -> None:
        super().clean()
        admins, stays = local_admins(), self.is_admin and self.is_active and not self.follows_sign_on
        steps_down = self.pk and not stays and admins.filter(pk=self.pk).exists()
        if steps_down and not admins.exclude(pk=self.pk).exists():
            others = User.objects.filter(role=Role.ADMIN, is_active=True).exclude(pk=self.pk).exists()
            only = "the only admin who can get in without single sign-on" if others else "the only admin"
            raise ValidationError({"role": f"{self.username} is {only}. Make someone else an admin first."})


def local_admins() -> models.QuerySet[User]:
    """Those who can get in while the identity provider is down."""
    return User.objects.filter(role=Role.ADMIN, is_active=True, follows_sign_on=False, has_identity=False)


class Identity(models.Model):
    """Who a person is at the OpenID provider. Names and addresses can change hands there, so they identify nobody."""

    person = models.OneToOneField(User, on_delete=models.CASCADE, primary_key=True, related_name="identity")
    issuer = models.TextField()
    subject = models.TextField()
    claimed_name = models.CharField(max_length=150, blank=True)  # the name in Slurm that the provider last gave
    credentials = EncryptedField(blank=True)  # a ProviderGrant as JSON, with which the provider is asked again
    confirmed_at = models.DateTimeField(null=True)  # null once the provider has ended the sign-in
    next_check_at = models.DateTimeField(default=timezone.now)
    problem = models.TextField(blank=True)  # why the last check failed

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_person_an_identity")]

    def __str__(self) -> str:
        return f"identity of {self.person}"


class GroupMapping(models.Model):
    """What the members of one of single sign-on's groups may do. A viewer with no accounts sees all jobs."""

    group = models.CharField(
        max_length=300,
        unique=True,
        validators=[validate_group],
        error_messages={"unique": "That group is mapped already. Remove it first."},
    )
    role = models.CharField(max_length=16, choices=PEOPLE_ROLE_CHOICES, default=Role.VIEWER)
    slurm_accounts = models.JSONField(default=list, blank=True)

    class Meta:
        ordering = ["group"]

    def __str__(self) -> str:
        return self.group

    def clean(self) -> None:
        if self.slurm_accounts and self.role != Role.VIEWER:
            raise ValidationError({"role": "Only a viewer can be limited to some Slurm accounts."})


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
    # The token can do no more than this person can at the time of each call.
    owner = models.ForeignKey(User, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    last_used_at = models.DateTimeField(null=True, blank=True, editable=False)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)

    is_authenticated = True
    is_anonymous = False
    has_limited_owner = False  # `use_token` sets it

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["name"], condition=models.Q(revoked_at=None), name="one_live_token_a_name")
        ]

    def __str__(self) -> str:
        return f"token {self.name}"  # after a colon, the name would be masked as a secret

    @property
    def is_limited(self) -> bool:
        return self.has_limited_owner or super().is_limited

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
        if self.owner_id and not self.can_read:
            raise ValidationError({"owner": "An ingest or probe token belongs to its cluster, and not to a person."})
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
