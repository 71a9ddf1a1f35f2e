"""An instance has one rule set, whatever folder each process was given."""

import pytest

from ingest.models import SiteRules
from ingest.rules import current_rules
from reliability.models import Verdict
from reliability.review.overrides import OverrideInput, override
from tests.ingest.site_rules import FILES, RULES, write_rules
from tests.reliability.scenes import attempt
from tests.webapp.cli.running import folder_of, run
from tests.webapp.people import person

BY_THE_SITE = ["storage", "hardware", "unattributed"]


def verdicts():
    return list(Verdict.objects.order_by("attempt__job").values_list("sub_domain", flat=True))


def vault_title():
    return current_rules().symptoms["site.vault"].title


@pytest.fixture
def diagnosed(send, cluster, settings, tmp_path):
    """By a server that had the folder. What follows runs in a shell that has none."""
    settings.RULES_DIR = write_rules(tmp_path)
    send(cluster, FILES)
    settings.RULES_DIR = None


def test_rediagnose_in_a_shell_without_the_folder_keeps_the_sites_verdicts(diagnosed):
    said = run("rediagnose").stdout

    assert (verdicts(), said) == (BY_THE_SITE, "alpha: 0 verdicts changed; 0 of 3 attempts have a new diagnosis.\n")


def test_verdicts_from_rules_that_were_never_stored_are_not_undone_until_the_site_says_so(diagnosed, tmp_path_factory):
    SiteRules.objects.all().delete()

    refused = run("rediagnose")
    assert (refused.exit_code, "rules load" in refused.stderr, verdicts()) == (1, True, BY_THE_SITE)

    run("rules", "load", "--rules", tmp_path_factory.mktemp("empty"))
    assert "2 verdicts changed" in run("rediagnose").stdout


def test_an_overridden_verdict_is_not_counted_as_changed(send, cluster, tmp_path):
    send(cluster, FILES)
    override(person("reviewer"), attempt(1), OverrideInput("network"), "The cable")
    run("rules", "load", "--rules", write_rules(tmp_path))

    assert "1 verdict changed" in run("rediagnose").stdout


def test_a_process_with_a_folder_follows_rules_loaded_elsewhere_until_its_own_change(db, settings, tmp_path):
    settings.RULES_DIR = folder_of({"site.toml": RULES}, tmp_path / "own")
    assert vault_title() == "The data vault is sealed"

    run("rules", "load", "--rules", folder_of({"site.toml": RULES.replace("The data", "The")}, tmp_path / "other"))
    assert vault_title() == "The vault is sealed"

    folder_of({"site.toml": RULES.replace("The data", "Our")}, settings.RULES_DIR)
    assert vault_title() == "Our vault is sealed"


def test_an_empty_folder_does_not_undo_the_rules_by_itself(diagnosed, settings, tmp_path_factory):
    settings.RULES_DIR = tmp_path_factory.mktemp("unmounted")

    assert "site.vault" in current_rules().symptoms


@pytest.mark.parametrize("text", ["[[rule]\n", RULES.replace("'the vault is sealed'", "'the [vault'")])
def test_broken_rules_are_not_stored(diagnosed, tmp_path, text):
    before = current_rules().hash

    result = run("rules", "load", "--rules", folder_of({"site.toml": text}, tmp_path))

    assert (result.exit_code, "site.toml" in result.stderr, current_rules().hash) == (1, True, before)


def test_a_backtest_stores_nothing(send, cluster, tmp_path):
    send(cluster, FILES)

    run("rules", "backtest", "--rules", write_rules(tmp_path))

    assert "site.vault" not in current_rules().symptoms
