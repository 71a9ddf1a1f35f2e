import pytest

from attribution.enums import EvidenceSource
from attribution.extract import matcher
from attribution.rule_examples import check_rules
from attribution.ruleset import RuleError, load_rules
from tests.attribution.job import built_in_rules
from tests.ingest.site_rules import RULES


@pytest.fixture
def site(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_text(text, encoding=encoding)
        return load_rules(tmp_path)

    return load


def test_a_site_adds_a_rule_and_the_diagnosis_records_the_rule_set(job, site):
    job.on("gpu-[1-2]").trains(until=58).writes("[rank1]: the vault is sealed")

    before, after = job.diagnose(), job.diagnose(rules=site(RULES))

    assert (before.sub_domain, after.sub_domain, after.action) == ("unattributed", "storage", "Unseal it.")
    assert before.ruleset != after.ruleset


def test_a_sites_patterns_are_compiled_without_the_built_in_ones(site, monkeypatch):
    matcher.Matcher(built_in_rules(), EvidenceSource.JOB)
    compiled, compile_patterns = [], matcher._compile
    monkeypatch.setattr(matcher, "_compile", lambda patterns: compiled.extend(patterns) or compile_patterns(patterns))

    matcher.Matcher(site(RULES.replace("'the vault is sealed'", "'the vault is welded'")), EvidenceSource.JOB)

    assert b"the vault is welded" in compiled
    assert len(compiled) <= RULES.count("[[rule]]")


def test_a_site_changes_only_the_fields_that_it_gives(site):
    changed = site('[[symptom]]\nid = "xid.79"\naction = "Page the floor."').symptoms["xid.79"]

    assert (changed.action, changed.title) == ("Page the floor.", built_in_rules().symptoms["xid.79"].title)


def test_a_site_disables_a_rule(job, site):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59)
    job.metric("gpu-2", "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", {48: 0, 49: 1})

    assert job.diagnose(rules=site('disable = ["metric-double-bit"]')).sub_domain == "unattributed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(site, encoding):
    assert "site.vault" in site(RULES.replace("\n", "\r\n"), encoding).symptoms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[rule]\n", r"site.toml: not valid TOML.*line 1"),
        ("\n[[rules]]\n", r"site.toml, line 2: unexpected 'rules'"),
        ('disable = ["nope"]', r"line 1: cannot disable 'nope'"),
        (RULES.replace('"hardware"', '"hardwear"'), r"line 2: .*'hardwear'"),
        (RULES.replace("suspects_node", "suspect"), r"line 2: .*unknown field `suspect`"),
        (RULES.replace('emits = "site.vault"', 'emits = "site.safe"'), r"line 25: rule 'site-vault' emits 'site.safe'"),
        (RULES + RULES, r"the id 'site.coolant' is already used at .*line 2"),
        (RULES.replace("'the vault is sealed'", "'the (vault'"), r"line 25: the pattern 'the \(vault'.*not valid"),
        (RULES.replace("'the vault is sealed'", "'(?<!a)vault'"), r"line 25: .*no lookaround"),
    ],
)
def test_a_mistake_is_explained_by_file_and_line(site, text, message):
    with pytest.raises(RuleError, match=message):
        list(check_rules(site(text)))


def test_an_example_that_fails_is_reported(site):
    (problem,) = check_rules(
        site(RULES.replace('ignores = ["the vault is open"]', 'ignores = ["so the vault is sealed"]'))
    )

    assert problem.endswith("line 25: rule 'site-vault' should ignore 'so the vault is sealed', but matches it.")
