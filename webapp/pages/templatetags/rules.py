"""What leads from other pages to making a rule."""

from functools import cache
from typing import Any

from django import template

from attribution.log_templates import readable_template
from attribution.ruleset import RuleSet, load_rules
from reliability.rules.proposals import proposals

register = template.Library()

register.filter(readable_template)


@register.inclusion_tag("rules/proposed_notice.html")
def proposed_rules_notice() -> dict[str, Any]:
    return {"proposed": [proposal for proposal in proposals() if not proposal.declined_by]}


@register.filter
def reads_text(rule_id: str) -> bool:
    """Whether a built-in rule found this evidence in a log's line, and not in a record, a metric or a dump."""
    return rule_id in _built_in_rules().by_id


@cache
def _built_in_rules() -> RuleSet:
    return load_rules()
