import json

from tests.ingest.site_rules import RULES, write_rules
from tests.webapp.cli.running import run


def test_list_finds_a_symptom_by_its_words_and_says_what_to_do(db):
    text = run("rules", "list", "fell", "BUS").stdout

    assert "xid.79" in text
    assert "What to do: Drain the node" in text
    assert "xid.48" not in text


def test_list_includes_a_sites_symptoms(db, tmp_path):
    listed = json.loads(run("rules", "list", "vault", "--format", "json", "--rules", write_rules(tmp_path)).stdout)

    assert [(one["id"], one["rules"]) for one in listed["symptoms"]] == [("site.vault", ["site-vault"])]


def test_check_passes_good_rules_and_names_the_line_of_a_bad_pattern(tmp_path):
    assert run("rules", "check", "--rules", write_rules(tmp_path)).exit_code == 0

    (tmp_path / "site.toml").write_text(RULES.replace("'the vault is sealed'", "'the [vault'"))
    result = run("rules", "check", "--rules", tmp_path)

    assert result.exit_code == 1
    assert "site.toml, line 25: the pattern 'the [vault'" in result.stderr
