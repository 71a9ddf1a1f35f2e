"""Node evidence belongs to a node and a time, not to a job."""

from datetime import UTC, datetime, timedelta

import pytest

from ingest.models import Attempt, Cluster
from tests.webapp.pages.evidence import XID, record, sacct

KERNEL_TEXT = XID.partition("kernel: ")[2]


def blamed():
    return sorted(Attempt.objects.filter(sub_domain="hardware").values_list("job", flat=True))


def test_it_makes_no_attempt(send, cluster):
    assert send(cluster, {"messages": XID}).status == "done"
    assert not Attempt.objects.exists()


@pytest.mark.parametrize("order", [list, reversed])
def test_it_serves_every_attempt_on_its_node_at_its_time_and_no_other(send, cluster, order):
    jobs = [record(job=1), record(job=2, on="gpu-02"), record(job=3, on="gpu-03"), record(job=4, day="2026-03-09")]

    for files in order([{"sacct.txt": sacct(*jobs)}, {"messages": XID}]):
        send(cluster, files)

    assert blamed() == ["1", "2"]


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    ("allocated", "written"), [("gpu-02", "GPU-02.example.org"), ("gpu-02", "gpu-02-ib0"), ("ip-10-0-0-7", "10.0.0.7")]
)
def test_it_may_call_the_node_by_another_name(send, cluster, order, allocated, written):
    for files in order([{"sacct.txt": sacct(record(on=allocated))}, {"messages": XID.replace("gpu-02", written)}]):
        send(cluster, files)

    assert Attempt.objects.get().diagnosis.answer.nodes == (allocated,)


@pytest.mark.parametrize("count", [2, 11])
def test_in_an_upload_of_several_jobs_none_sees_the_nodes_of_another(send, cluster, count):
    jobs = [record(job=job, on=f"gpu-{job:02}") for job in range(1, count + 1)]

    send(cluster, {"sacct.txt": sacct(*jobs), "messages": XID})

    assert [a.job for a in Attempt.objects.all() if "messages" in a.diagnosis.streams_by_file()] == blamed() == ["2"]


def test_a_job_gets_the_same_diagnosis_however_many_others_came_with_it(send, db):
    files = {"messages": XID, "gpu-77.log": XID.replace("gpu-02", "gpu-77"), "dmesg": f"[ 8812.402113] {KERNEL_TEXT}\n"}
    bodies = []
    for others in (0, 9, 30):
        cluster = Cluster.objects.create(name=f"with-{others}")
        send(cluster, files | {"sacct.txt": sacct(record(), *(record(job=n + 1, on=f"n{n}") for n in range(others)))})
        bodies.append(cluster.attempts.get(job="4242").diagnosis.body)

    assert bodies[0] == bodies[1] == bodies[2]
    assert "gpu-77" in " ".join(bodies[0]["notes"])


def test_it_stays_in_its_cluster(send, cluster):
    send(Cluster.objects.create(name="beta"), {"messages": XID})
    send(cluster, {"sacct.txt": sacct(record())})

    assert blamed() == []


def test_a_log_with_no_year_is_of_the_year_before_it_arrived(send, cluster):
    day = datetime.now(UTC) - timedelta(days=340)
    day -= timedelta(days=(day.month, day.day) == (2, 29))
    days = {job: day.replace(year=day.year + years).date() for job, years in [(1, -1), (2, 0), (3, 1)]}
    send(cluster, {"sacct.txt": sacct(*(record(job=job, day=day) for job, day in days.items()))})

    send(cluster, {"messages": f"{day:%b %e} 11:48:10 gpu-02 kernel: {KERNEL_TEXT}\n"})

    assert blamed() == ["2"]


def test_a_log_with_no_times_serves_only_the_jobs_that_it_came_with(send, cluster):
    send(cluster, {"sacct.txt": sacct(record(job=1))})
    upload = send(cluster, {"sacct.txt": sacct(record(job=2)), "gpu-02/dmesg.txt": f"[ 8812.402113] {KERNEL_TEXT}\n"})

    cites = {attempt.job: attempt.diagnosis.streams_by_file() for attempt in Attempt.objects.all()}
    assert [job for job, files in cites.items() if "gpu-02/dmesg.txt" in files] == ["2"]
    assert "this upload only" in upload.files.get(kind="syslog").attached_to


def test_times_with_no_zone_are_read_in_the_zone_of_the_cluster(send, db):
    tokyo = Cluster.objects.create(name="tokyo", timezone="Asia/Tokyo")

    send(tokyo, {"sacct.txt": sacct(record()), "messages": XID.replace("T11:48", "T02:48")})

    assert (Attempt.objects.get().start, blamed()) == (datetime(2026, 3, 2, 1, tzinfo=UTC), ["4242"])
