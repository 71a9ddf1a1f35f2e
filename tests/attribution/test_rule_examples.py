import pytest

from attribution.enums import SubDomain
from attribution.rule_examples import check_rule, check_rules
from attribution.rule_schema import SymptomKind
from tests.attribution.job import built_in_rules

RULES = built_in_rules()


@pytest.mark.parametrize("rule", [*RULES.rules, *RULES.metrics], ids=lambda rule: rule.id)
def test_a_rule_matches_and_ignores_its_examples(rule):
    assert list(check_rule(rule, RULES)) == []


def test_no_symptom_names_one_that_does_not_exist():
    assert list(check_rules(RULES)) == []


def test_every_symptom_has_an_explanation_and_an_action():
    assert [one.id for one in RULES.symptoms.values() if not (one.explanation and one.action)] == []


def test_an_ambiguous_fault_says_what_it_could_be():
    vague = [
        one
        for one in RULES.symptoms.values()
        if one.sub_domain is SubDomain.AMBIGUOUS and one.kind is SymptomKind.FAULT
    ]
    assert vague
    assert [one.id for one in vague if len(one.alternatives) < 2] == []


def test_a_fault_of_the_jobs_own_never_makes_a_node_suspect():
    own = [one for one in RULES.symptoms.values() if one.sub_domain in (SubDomain.APPLICATION, SubDomain.SCHEDULER)]
    assert [one.id for one in own if one.suspects_node] == []
