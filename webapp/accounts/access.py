"""Which records a person or token may see. Every page and API call narrows its query here."""

from copy import copy

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce
from msgspec.structs import replace

from attribution.diagnosis import DiagnosisResult
from attribution.enums import EvidenceRole
from attribution.masking import sanitize
from attribution.ruleset import RuleSet
from ingest.models import Attempt, CitedSymptom, Diagnosis, Feed, Stream, Upload
from reliability import audit
from reliability.audit import Actor
from reliability.incidents.struck import incidents_striking, swap_faults
from reliability.models import AuditEntry, Incident, IncidentAttempt, ListChange, Note, Override, UnexplainedLine
from reliability.models.incidents import IncidentQuerySet
from reliability.models.notes import NoteVersion
from reliability.search.log_scope import Reader
from webapp.accounts.models import Principal, Token

ACCESS_ACTION_PREFIX = "access."


def visible_attempts(principal: Principal, attempts: QuerySet[Attempt] | None = None) -> QuerySet[Attempt]:
    attempts = Attempt.objects.all() if attempts is None else attempts
    if not principal.can_read:
        return attempts.none()
    return attempts.filter(_owned_by(principal)) if principal.is_limited else attempts


def visible_streams(principal: Principal, streams: QuerySet[Stream] | None = None) -> QuerySet[Stream]:
    """A limited viewer opens only the output of its own jobs: a node's log also tells of other teams' jobs."""
    streams = Stream.objects.all() if streams is None else streams
    if not principal.can_read:
        return streams.none()
    if not principal.is_limited:
        return streams
    # Slurm reuses job ids, so one file can hold the attempts of several teams.
    owners = Attempt.objects.filter(outputs__stream=OuterRef("pk"))
    own = _owned_by(principal)
    return streams.filter(Exists(owners.filter(own)), ~Exists(owners.exclude(own)))


def log_reader(principal: Principal) -> Reader:
    """A search of all logs also finds a limited viewer's own lines in output that another team's job shares."""
    return Reader(visible_attempts(principal), visible_streams(principal), limited=not principal.can_read_fleet)


def visible_unexplained_lines(principal: Principal) -> QuerySet[UnexplainedLine]:
    if principal.can_read_fleet:
        return UnexplainedLine.objects.all()
    return UnexplainedLine.objects.filter(
        _refers_to(visible_attempts(principal), "attempt"), _refers_to(visible_streams(principal), "stream")
    )


def visible_cited_symptoms(principal: Principal) -> QuerySet[CitedSymptom]:
    """As in `visible_answer`, a limited viewer gets a line that was set aside only from a file that it may open."""
    if principal.can_read_fleet:
        return CitedSymptom.objects.all()
    shown = ~Q(role=EvidenceRole.CONTEXT) | _refers_to(visible_streams(principal), "stream_id")
    return CitedSymptom.objects.filter(_refers_to(visible_attempts(principal), "attempt"), shown)


def own_attempts(principal: Principal) -> QuerySet[Attempt] | None:
    """The attempts to which `redact_incidents` limits an incident. None for a reader who sees all jobs."""
    return None if principal.can_read_fleet else visible_attempts(principal)


def visible_incidents(principal: Principal) -> IncidentQuerySet:
    """A limited viewer sees the incidents that struck its jobs, and any that were merged into such an incident."""
    if (own := own_incident_attempts(principal)) is None:
        return Incident.objects.all()
    itself = Coalesce(OuterRef("merged_into"), OuterRef("pk"))
    return Incident.objects.filter(
        Exists(own.filter(incident=itself)) | Exists(swap_faults(own).filter(incident=itself))
    )


def listed_incidents(principal: Principal) -> IncidentQuerySet:
    """The visible incidents that are live, and so belong in lists."""
    own, live = own_incident_attempts(principal), Incident.objects.live()
    return live if own is None else live.filter(pk__in=incidents_striking(own))


def own_incident_attempts(principal: Principal) -> QuerySet[IncidentAttempt] | None:
    """What grouping knows of `own_attempts`. None for a reader who sees all jobs."""
    if not principal.can_read:
        return IncidentAttempt.objects.none()
    if not principal.is_limited:
        return None
    return IncidentAttempt.objects.filter(_owned_by(principal, "verdict__cluster"))


def visible_departures(principal: Principal) -> QuerySet[ListChange]:
    """A limited viewer is told that a row has left a list only if the row was its own."""
    return ListChange.objects.filter(_owned_by(principal) if principal.is_limited else Q())


def visible_notes(principal: Principal) -> QuerySet[Note]:
    """A note on an incident or a node may tell of any team's jobs."""
    if (own := own_attempts(principal)) is None:
        return Note.objects.all()
    return Note.objects.filter(_refers_to(own, "attempt") | _refers_to(visible_streams(principal), "stream"))


def visible_audit(principal: Principal) -> QuerySet[AuditEntry]:
    """Each entry has the `undone_at` of its change."""
    entries = AuditEntry.objects.annotate(undone_at=F("change__undone_at"))
    if (own := own_attempts(principal)) is not None:
        return entries.filter(attempt__in=own, reason_restricted=False)
    return entries if principal.is_admin else entries.exclude(action__startswith=ACCESS_ACTION_PREFIX)


def visible_override(principal: Principal, override: Override) -> Override:
    """A reason that was given for several owners' jobs at once may tell of any of them. Do not save the result."""
    if principal.is_limited:
        override = copy(override)
        override.reason = "" if override.reason_restricted else override.reason
        override.withdrawal_reason = "" if override.withdrawal_restricted else override.withdrawal_reason
    return override


def visible_uploads(principal: Principal, uploads: QuerySet[Upload] | None = None) -> QuerySet[Upload]:
    """File names tell of other teams' jobs, so a limited viewer sees none."""
    uploads = Upload.objects.all() if uploads is None else uploads
    if not principal.can_read:
        return uploads.filter(sender_key=principal.key)
    return uploads.none() if principal.is_limited else uploads


def visible_feeds(principal: Principal) -> QuerySet[Feed]:
    """Feeds' errors may tell of other teams' jobs, so a limited viewer sees none."""
    return Feed.objects.all() if principal.can_read_fleet else Feed.objects.none()


def visible_answer(principal: Principal, diagnosis: Diagnosis) -> DiagnosisResult:
    """A context line from a node's log may be about another team's job, so a limited viewer is not shown it."""
    answer = diagnosis.answer
    if not principal.is_limited or all(item.role is not EvidenceRole.CONTEXT for item in answer.evidence):
        return answer
    own = set(diagnosis.cited_files.filter(stream__in=visible_streams(principal)).values_list("file", flat=True))
    # Context comes last in a trail, so the indexes in `explained_by` hold.
    kept = [
        index for index, item in enumerate(answer.evidence) if item.role is not EvidenceRole.CONTEXT or item.file in own
    ]
    candidates = (replace(one, evidence=kept.index(one.evidence)) for one in answer.candidates if one.evidence in kept)
    return replace(answer, evidence=tuple(answer.evidence[index] for index in kept), candidates=tuple(candidates))


def visible_rules(principal: Principal, rules: RuleSet) -> RuleSet:
    """A saved rule's examples are lines from any team's jobs, so a limited viewer is shown none."""
    if not principal.is_limited:
        return rules
    shown = (replace(rule, matches=()) if rules.origins[rule.id].saved else rule for rule in rules.rules)
    return replace(rules, rules=tuple(shown))


def visible_toml(principal: Principal, toml: str) -> str:
    """Masking can change a pattern, so only the admins, who edit and export a rule, see its text as it was saved."""
    return toml if principal.is_admin else sanitize(toml)


def may_upload_to(principal: Principal, cluster_name: str) -> bool:
    if isinstance(principal, Token) and principal.cluster is not None:
        return principal.can_upload and principal.cluster.is_named(cluster_name)
    return principal.can_upload


def may_change_note(principal: Principal, note: Note) -> bool:
    """Whether the principal may edit or remove it."""
    return principal.is_admin or (principal.can_review and note.author_key == principal.key)


def visible_versions(principal: Principal, note: Note) -> list[NoteVersion]:
    """An edit may have taken out words about another team's job, so a limited viewer sees no earlier version."""
    return [] if principal.is_limited else note.earlier_versions


def record_access_change(actor: Actor | None, verb: str, subject: Principal, reason: str = "") -> None:
    """Audit a change of rights; only admins see it. `verb` is added, changed, linked or revoked.

    Without an actor or a reason, the change was made by a command on the server.
    """
    limits = ", ".join([*subject.slurm_accounts, *subject.slurm_users])
    rights = subject.role + (f", limited to {limits or 'no jobs'}" if subject.is_limited else "")
    rights += "" if getattr(subject, "is_active", True) else ", disabled"
    words = "Made a sign-in link for" if verb == "linked" else verb.capitalize()
    reason = reason or ("" if actor else "By a command on the server.")
    audit.record(actor, ACCESS_ACTION_PREFIX + verb, f"{words} {subject} ({rights}).", reason=reason)


def _owned_by(principal: Principal, cluster_field: str = "cluster") -> Q:
    owned = Q(account__in=principal.slurm_accounts) | Q(user__in=principal.slurm_users)
    for cluster, accounts in principal.associations.items():
        owned |= Q(account__in=accounts, **{cluster_field: cluster.pk})
    return owned


def _refers_to(rows: QuerySet[Attempt] | QuerySet[Stream], field: str) -> Exists:
    """Each key is looked up by itself. For `IN`, PostgreSQL may first read all of a team's jobs."""
    return Exists(rows.filter(pk=OuterRef(field)))
