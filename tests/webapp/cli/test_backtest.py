from ingest.models import Attempt
from reliability.review.overrides import OverrideInput, confirm, override
from tests.ingest.site_rules import FILES, write_rules
from tests.webapp.cli.running import run
from tests.webapp.people import person


def test_it_says_how_the_changes_compare_with_what_people_said(send, cluster, tmp_path):
    send(cluster, FILES)
    rita = person("reviewer", "rita")
    override(rita, Attempt.objects.get(job="1"), OverrideInput("storage", "vault"), "It was sealed.")
    confirm(rita, Attempt.objects.get(job="2"))

    said = run("rules", "backtest", "--rules", write_rules(tmp_path)).stdout

    assert "rita: Storage: Vault. The engine would now agree." in said
    assert "1 would now agree, 1 would no longer agree." in said
