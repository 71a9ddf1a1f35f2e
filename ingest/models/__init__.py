from ingest.models.associations import Association, AssociationList
from ingest.models.attempts import (
    Allocation,
    Attempt,
    CitedFile,
    CitedSymptom,
    Diagnosis,
    GoodAttemptUse,
    Job,
    JobAlias,
    OutputRange,
    RootError,
)
from ingest.models.attributors import Attributor, AttributorObservation
from ingest.models.clusters import Cluster, Component, Node
from ingest.models.feeds import CoverageGap, Delivery, Feed, JobProgress, LogBatch, LogCursor
from ingest.models.fields import Among
from ingest.models.nodes import (
    GpuLocation,
    InventoryEntry,
    MetricSeries,
    NodeEvent,
    NodeLogCoverage,
    NodeState,
    ServicePeriod,
    Snapshot,
    VersionPeriod,
    VersionSighting,
)
from ingest.models.outbox import KeyLock, OutboxEntry, Queue
from ingest.models.site_rules import RuleRollout, SiteRules
from ingest.models.sources import BackfilledPeriod, BackfillRequest, DataSource
from ingest.models.streams import IndexShard, KeptLine, Postings, Segment, StoredScan, Stream, StreamHint
from ingest.models.uploads import Upload, UploadFile, UploadPart

__all__ = [
    "Allocation",
    "Among",
    "Association",
    "AssociationList",
    "Attempt",
    "Attributor",
    "AttributorObservation",
    "BackfillRequest",
    "BackfilledPeriod",
    "CitedFile",
    "CitedSymptom",
    "Cluster",
    "Component",
    "CoverageGap",
    "DataSource",
    "Delivery",
    "Diagnosis",
    "Feed",
    "GoodAttemptUse",
    "GpuLocation",
    "IndexShard",
    "InventoryEntry",
    "Job",
    "JobAlias",
    "JobProgress",
    "KeptLine",
    "KeyLock",
    "LogBatch",
    "LogCursor",
    "MetricSeries",
    "Node",
    "NodeEvent",
    "NodeLogCoverage",
    "NodeState",
    "OutboxEntry",
    "OutputRange",
    "Postings",
    "Queue",
    "RootError",
    "RuleRollout",
    "Segment",
    "ServicePeriod",
    "SiteRules",
    "Snapshot",
    "StoredScan",
    "Stream",
    "StreamHint",
    "Upload",
    "UploadFile",
    "UploadPart",
    "VersionPeriod",
    "VersionSighting",
]
