from django.db import connection
from django.test.utils import CaptureQueriesContext

from attribution.ruleset import load_rules
from ingest.diagnoses.reruns import backtest
from ingest.models import Cluster
from tests.ingest.site_rules import FILES, write_rules
from tests.webapp.pages.evidence import lost_gpu


def test_it_lists_the_verdicts_that_would_change_and_only_reads(send, cluster, tmp_path):
    send(cluster, FILES)

    with CaptureQueriesContext(connection) as queries:
        changes = list(backtest(load_rules(write_rules(tmp_path))))

    assert [(attempt.job, old.sub_domain, new.sub_domain) for attempt, old, new in changes] == [
        ("1", "unattributed", "storage"),
        ("2", "unattributed", "hardware"),
    ]
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_rules_that_bear_on_nothing_stored_change_nothing(send, cluster, tmp_path):
    send(cluster, lost_gpu())
    send(Cluster.objects.create(name="beta"), FILES)

    assert list(backtest(load_rules(write_rules(tmp_path)), cluster)) == []
