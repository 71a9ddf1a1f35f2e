"""The models of verdicts, incidents, outages, runs and what people do with them.

Some tables have millions of rows. Those that are written under a lock, from rows just read, have foreign keys with
`db_constraint=False`, because each check would cost about as much as the row. Django still cascades.
"""

from reliability.models.alerts import Alert, AlertTarget, Message, Silence
from reliability.models.changes import Change
from reliability.models.checks import CheckResult
from reliability.models.drains import NodeAction
from reliability.models.fleet import AttemptError, AttemptFinding, CandidateNode, DismissedFinding, RepeatOffender
from reliability.models.gpus import RmaUpdate
from reliability.models.incidents import Incident, NodeFault, StoredGroupingKey
from reliability.models.notes import AuditEntry, Note
from reliability.models.outages import IncidentOutage, Outage, OutageEdit, ReasonPattern
from reliability.models.owners import JobComment, NoticeAttempt, OwnerAddress, OwnerNotice
from reliability.models.polling import AttemptMerge, ClockCheck, ListChange, PolledList
from reliability.models.probes import DeviceAnomaly, Heartbeat, ProbedJob, Swap
from reliability.models.reports import ReliabilityTargets, Report, ReportSchedule
from reliability.models.rules import DeclinedProposal, ReviewedError, SavedRule, SavedRuleVersion
from reliability.models.runs import (
    LedgerEntry,
    LossEntry,
    ReportedProgress,
    Rollup,
    Run,
    RunResumption,
    TrainingAttempt,
)
from reliability.models.tickets import Ticket, Tracker
from reliability.models.verdicts import IncidentAttempt, Override, OverrideBatch, UnexplainedLine, Verdict
from reliability.models.webhooks import AnnouncedAttempt, AnnouncedIncident, EventType, Webhook, WebhookDelivery

__all__ = [
    "Alert",
    "AlertTarget",
    "AnnouncedAttempt",
    "AnnouncedIncident",
    "AttemptError",
    "AttemptFinding",
    "AttemptMerge",
    "AuditEntry",
    "CandidateNode",
    "Change",
    "CheckResult",
    "ClockCheck",
    "DeclinedProposal",
    "DeviceAnomaly",
    "DismissedFinding",
    "EventType",
    "Heartbeat",
    "Incident",
    "IncidentAttempt",
    "IncidentOutage",
    "JobComment",
    "LedgerEntry",
    "ListChange",
    "LossEntry",
    "Message",
    "NodeAction",
    "NodeFault",
    "Note",
    "NoticeAttempt",
    "Outage",
    "OutageEdit",
    "Override",
    "OverrideBatch",
    "OwnerAddress",
    "OwnerNotice",
    "PolledList",
    "ProbedJob",
    "ReasonPattern",
    "ReliabilityTargets",
    "RepeatOffender",
    "Report",
    "ReportSchedule",
    "ReportedProgress",
    "ReviewedError",
    "RmaUpdate",
    "Rollup",
    "Run",
    "RunResumption",
    "SavedRule",
    "SavedRuleVersion",
    "Silence",
    "StoredGroupingKey",
    "Swap",
    "Ticket",
    "Tracker",
    "TrainingAttempt",
    "UnexplainedLine",
    "Verdict",
    "Webhook",
    "WebhookDelivery",
]
