from ingest.diagnoses.reruns import backtest
from ingest.models import Attempt, Cluster
from ingest.rules import current_rules
from tests.ingest.site_rules import FILES, write_rules
from tests.webapp.cli.running import folder_of, run


def history(cluster):
    attempts = Attempt.objects.filter(cluster=cluster).order_by("job")
    return [[past.answer.sub_domain for past in attempt.diagnoses.order_by("pk")] for attempt in attempts]


def test_it_applies_new_rules_to_job_and_node_logs_once_and_keeps_the_old_diagnoses(send, cluster, settings, tmp_path):
    other = Cluster.objects.create(name="beta")
    send(cluster, FILES)
    send(other, FILES)
    settings.RULES_DIR = write_rules(tmp_path)

    said = [run("rediagnose", "--cluster", "alpha").stdout for _ in range(2)]

    assert said == [
        "alpha: 2 verdicts changed; 3 of 3 attempts have a new diagnosis.\n",
        "alpha: 0 verdicts changed; 0 of 3 attempts have a new diagnosis.\n",
    ]
    assert history(cluster) == [["unattributed", new] for new in ("storage", "hardware", "unattributed")]
    assert history(other) == [["unattributed"]] * 3
    assert list(backtest(current_rules(), cluster)) == []


def test_broken_rules_and_an_unknown_cluster_are_named(db, settings, tmp_path):
    assert "no cluster named beta" in run("rediagnose", "--cluster", "beta").stderr
    settings.RULES_DIR = folder_of({"site.toml": "[[rule]\n"}, tmp_path)
    assert "site.toml" in run("rediagnose").stderr
