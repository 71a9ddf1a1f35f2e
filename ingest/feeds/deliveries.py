"""The work of filing a feed's deliveries."""

import logging
from datetime import timedelta

from django.db import Error as DatabaseError
from more_itertools import chunked

from attribution.enums import EvidenceSource
from attribution.ruleset import RuleSet
from ingest.collectors.messages import EvidenceGap, LogChunk
from ingest.diagnosing.gaps import set_gap
from ingest.diagnosing.requests import BACKFILL, request_diagnoses
from ingest.feeds.growing import file_piece
from ingest.feeds.receiving import Contents, unpack
from ingest.feeds.watching import check_watched
from ingest.filing.records import ensure_job
from ingest.models import Delivery
from ingest.outbox.claims import ClaimLostError, atomic, task_tries
from ingest.outbox.entries import enqueue
from ingest.rules import rules_for_work
from ingest.storable import indexable
from ingest.store.backends import StoreError

logger = logging.getLogger(__name__)

# After this many, other work gets its turn.
AT_A_TIME = 10
# A log that was written longer ago is history, which waits for the jobs that have just failed.
RECENT = timedelta(minutes=15)


def read_deliveries(cluster_id: int, feed_id: int) -> None:
    rules, waiting = rules_for_work(), Delivery.objects.filter(feed_id=feed_id).order_by("pk")
    for _ in range(AT_A_TIME):
        if (delivery := waiting.first()) is None:
            return
        _file(cluster_id, delivery, unpack(delivery), rules)
    enqueue("ingest.tasks.read_deliveries", cluster_id, [feed_id])


def _file(cluster_id: int, delivery: Delivery, contents: Contents, rules: RuleSet) -> None:
    """Diagnoses are asked for at the end, so that none sees only some of a job's logs."""
    urgent: set[int] = set()
    others: set[int] = set()
    for piece in contents.pieces:
        is_recent = piece.log.job and piece.read_at - (piece.written_at or piece.read_at) < RECENT
        (urgent if is_recent else others).update(_file_piece(cluster_id, delivery.feed_id, piece, rules))
    for gap in contents.gaps:
        with atomic():
            others.add(_file_gap(cluster_id, gap))
    with atomic():
        if contents.watching:
            urgent |= check_watched(cluster_id, contents.watching)
        for jobs in (*chunked(urgent, BACKFILL), others - urgent):
            request_diagnoses(cluster_id, jobs)
        delivery.delete()


def _file_piece(cluster_id: int, feed_id: int, piece: LogChunk, rules: RuleSet) -> set[int]:
    """One log that cannot be read must not hold up all that comes after it."""
    try:
        return file_piece(cluster_id, feed_id, piece, rules)
    except (OSError, StoreError, DatabaseError, ClaimLostError):
        raise  # not the log's fault
    except Exception as error:
        if task_tries() == 1:
            raise
        logger.exception("Filing %r has failed twice. The rest of it is left out.", piece.log.path)
        reason = f"Firstfault failed on it after {piece.offset:,} bytes ({type(error).__name__}). Import the file."
    if not piece.log.job:
        return set()
    with atomic():
        return {_file_gap(cluster_id, EvidenceGap(piece.log.job, piece.log.path, reason))}


def _file_gap(cluster_id: int, gap: EvidenceGap) -> int:
    job = ensure_job(cluster_id, indexable(gap.job))
    set_gap(job.pk, gap.start, EvidenceSource.JOB, gap.path, gap.reason)
    return job.pk
