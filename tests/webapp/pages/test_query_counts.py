"""Each count includes two queries for the session and its person."""

import pytest

from ingest.models import Cluster, Stream, Upload
from reliability.models import Incident
from tests.webapp.pages.evidence import job_address, record, sacct, traceback
from tests.webapp.people import person
from webapp.accounts.tokens import create_token

QUERIES = {
    "/jobs/": 7,
    "/jobs/?q=pretrain+gpu-01&outcome=failed": 25,
    "{job}": 16,
    "{log}": 7,
    "/incidents/": 7,
    "/incidents/?q=pretrain&node=gpu-01&account=speech": 12,
    "{incident}": 28,
    "/audit/": 3,
    "/import/": 5,
    "{upload}": 7,
    "/rules/": 3,
    "/rules/unexplained/": 5,
    "/settings/clusters/": 3,
    "/settings/people/": 4,
    "/settings/tokens/": 5,
}


@pytest.mark.parametrize("rows", [1, 6])
def test_a_pages_queries_do_not_grow_with_its_rows(admin, send, django_assert_max_num_queries, rows):
    for number in range(rows):
        cluster = Cluster.objects.create(name=f"cluster-{number}")
        jobs = range(number * 10 + 1, number * 10 + 1 + rows)
        outputs = {f"slurm-{job}.out": traceback("KeyError: 1") * rows for job in jobs}
        send(cluster, {"sacct.txt": sacct(*map(record, jobs)), **outputs})
        create_token(cluster.name, "ingest", cluster)
        person("viewer")
    addresses = {
        "job": job_address(1),
        "incident": f"/incidents/{Incident.objects.order_by('pk').first().pk}/",
        "log": f"/logs/{Stream.objects.get(path='slurm-1.out').pk}/",
        "upload": f"/import/{Upload.objects.last().pk}/",
    }

    counted = {}
    for page in QUERIES:
        with django_assert_max_num_queries(30) as queries:
            assert admin.get(page.format(**addresses)).status_code == 200
        counted[page] = len(queries)

    assert counted == QUERIES
