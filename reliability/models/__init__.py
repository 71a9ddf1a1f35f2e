"""The judgements.

There are millions of some rows. Those that are written only under their cluster's lock, from rows just read, have
foreign keys with `db_constraint=False`: each check would cost about as much as the row. Django still cascades.
"""

from reliability.models.actions import NodeAction
from reliability.models.alerts import Alert, AlertTarget, Message, Silence
from reliability.models.grouping import StoredTie
from reliability.models.incidents import Incident, NodeFault
from reliability.models.notes import AuditEntry, Note
from reliability.models.outages import Outage, OutageEdit, ReasonPattern
from reliability.models.probes import Heartbeat, Oddity, ProbedJob
from reliability.models.reports import Report, ReportSchedule
from reliability.models.runs import ReportedMark, Run, Training
from reliability.models.tally import LedgerEntry, Resume, Rollup
from reliability.models.unexplained import UnexplainedLine
from reliability.models.verdicts import Override, Verdict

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
