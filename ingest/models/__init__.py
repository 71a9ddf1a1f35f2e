from ingest.models.attempts import Allocation, Attempt, CitedFile, Diagnosis, Dossier, DossierAlias, OutputRange
from ingest.models.attributors import Attributor, Observation
from ingest.models.clusters import Cluster, Component, Node
from ingest.models.feeds import CoverageGap, Delivery, Feed, Tail, Watch
from ingest.models.lookups import Among
from ingest.models.node_evidence import Hearing, MetricSeries, NodeEvent
from ingest.models.node_facts import GpuSighting, InventoryEntry, NodeState, ServiceSpell, Snapshot
from ingest.models.outbox import KeyLock, OutboxEntry, Queue
from ingest.models.site_rules import SiteRules
from ingest.models.sources import Answered, Inquiry, Source
from ingest.models.streams import KeptLine, Segment, StoredScan, Stream, StreamHint
from ingest.models.uploads import Upload, UploadFile, UploadPart

__all__ = [
    "Allocation",
    "Among",
    "Answered",
    "Attempt",
    "Attributor",
    "CitedFile",
    "Cluster",
    "Component",
    "CoverageGap",
    "Delivery",
    "Diagnosis",
    "Dossier",
    "DossierAlias",
    "Feed",
    "GpuSighting",
    "Hearing",
    "Inquiry",
    "InventoryEntry",
    "KeptLine",
    "KeyLock",
    "MetricSeries",
    "Node",
    "NodeEvent",
    "NodeState",
    "Observation",
    "OutboxEntry",
    "OutputRange",
    "Queue",
    "Segment",
    "ServiceSpell",
    "SiteRules",
    "Snapshot",
    "Source",
    "StoredScan",
    "Stream",
    "StreamHint",
    "Tail",
    "Upload",
    "UploadFile",
    "UploadPart",
    "Watch",
]
