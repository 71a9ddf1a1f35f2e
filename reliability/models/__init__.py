"""The judgements.

There are millions of some rows. Those that are written only under their cluster's lock, from rows just read, have
foreign keys with `db_constraint=False`: each check would cost about as much as the row. Django still cascades.
"""

from reliability.models.alerts import Alert, AlertTarget, Message, Silence
from reliability.models.drains import NodeAction
from reliability.models.incidents import Incident, NodeFault, StoredTie
from reliability.models.notes import AuditEntry, Note
from reliability.models.outages import Outage, OutageEdit, ReasonPattern
from reliability.models.probes import Heartbeat, Oddity, ProbedJob
from reliability.models.reports import Report, ReportSchedule
from reliability.models.runs import LedgerEntry, ReportedMark, Resume, Rollup, Run, Training
from reliability.models.verdicts import Override, UnexplainedLine, Verdict

__all__ = [
    "Alert",
    "AlertTarget",
    "AuditEntry",
    "Heartbeat",
    "Incident",
    "LedgerEntry",
    "Message",
    "NodeAction",
    "NodeFault",
    "Note",
    "Oddity",
    "Outage",
    "OutageEdit",
    "Override",
    "ProbedJob",
    "ReasonPattern",
    "Report",
    "ReportSchedule",
    "ReportedMark",
    "Resume",
    "Rollup",
    "Run",
    "Silence",
    "StoredTie",
    "Training",
    "UnexplainedLine",
    "Verdict",
]
