"""Tags for nodes' versions, for GPUs and for cohorts."""

from urllib.parse import urlencode

from django import template
from django.urls import reverse
from msgspec.structs import asdict

from reliability.fleet.cohorts import CohortKey
from reliability.gpus.identity import gpus_at_fault
from reliability.nodes.versions import versions_of

register = template.Library()
register.filter(gpus_at_fault)
register.filter(versions_of)


@register.simple_tag(takes_context=True)
def cohort_link(context: template.Context, key: CohortKey, rest: bool = False) -> str:
    """The address of the incidents behind one of a cohort's counts."""
    asked = {"cluster": context["cluster"].name, **asdict(key), "rest": "true" if rest else ""}
    query = urlencode({name: value for name, value in asked.items() if value})
    return f"{reverse('cohort-incidents')}?{query}&{context['period'].query}"
