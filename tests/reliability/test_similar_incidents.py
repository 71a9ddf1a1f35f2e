from importlib import import_module
from pathlib import Path

from django.apps import apps

from ingest.models import RootError
from reliability.incidents.similar import similar_incidents
from reliability.models import Incident
from tests.reliability.scenes import incident_of
from tests.webapp.pages.evidence import record, sacct, traceback


def likenesses(job):
    found = similar_incidents(incident_of(job), Incident.objects.live())
    return [(one.incident.primary_attempt.job, one.likeness) for one in found]


def test_incidents_are_alike_by_their_errors_template_and_not_by_being_exceptions(cluster, send):
    errors = ["ValueError: loss of batch 7 is nan", "KeyError: 'mask'", *["ValueError: loss of batch 90 is nan"] * 2]
    records = [record(job, user="u2" if job == 3 else "u1", day=f"2026-03-0{2 * job}") for job in range(1, 5)]
    outputs = {f"slurm-{job}.out": traceback(error, rank=job) for job, error in enumerate(errors, 1)}
    send(cluster, {"sacct.txt": sacct(*records), **outputs})
    error = "error: ValueError: loss of batch N is nan"
    expected = [("1", f"Same owner and {error}"), ("3", f"Same {error}")]

    assert (likenesses(2), likenesses(4)) == ([], expected)

    RootError.objects.all().delete()  # as in what release 0.1.0 stored
    (migration,) = Path("ingest/migrations").glob("*_fill_root_errors.py")
    import_module(f"ingest.migrations.{migration.stem}").fill_root_errors(apps, None)
    assert likenesses(4) == expected
