"""What the fleet's history says of a job or a node."""

from collections.abc import Collection
from typing import Any

from django import template

from ingest.models import Attempt, Node
from reliability.figures.node_advice import HISTORY_DAYS
from reliability.fleet.likely_nodes import likely_nodes, likely_nodes_of
from reliability.models import RepeatOffender
from webapp.accounts.access import visible_attempts
from webapp.accounts.permissions import principal_of
from webapp.pages.suspects import ClearOffenderForm

register = template.Library()


@register.inclusion_tag("fleet/job.html", takes_context=True)
def other_jobs(context: template.RequestContext, attempt: Attempt) -> dict[str, Any]:
    finding = attempt.verdict.finding if hasattr(attempt, "verdict") else None
    likely = likely_nodes_of(attempt)
    cited = set(finding.attempts) if finding else {pk for one in likely for pk in one.attempts} - {attempt.pk}
    return {
        "finding": finding,
        "likely": likely,
        "cluster": attempt.cluster,
        "zone": attempt.cluster.zone,
        **_cited(context, cited),
    }


@register.inclusion_tag("fleet/node.html", takes_context=True)
def suspicions_of(context: template.RequestContext, node: Node) -> dict[str, Any]:
    offender = RepeatOffender.objects.filter(node=node, cleared_at=None).first()
    may_clear = offender and principal_of(context.request).can_review
    return {
        "request": context.request,
        "node": node,
        "zone": node.cluster.zone,
        "likely": likely_nodes(node.cluster_id, node),
        "offender": offender,
        "form": ClearOffenderForm(None, node) if may_clear else None,
        "days": HISTORY_DAYS,
    }


def _cited(context: template.RequestContext, ids: Collection[int]) -> dict[str, Any]:
    """A limited viewer is told how many other jobs there are, but not whose."""
    principal = principal_of(context.request)
    attempts = list(visible_attempts(principal).filter(pk__in=ids).defer("record_json").order_by("when"))
    return {"attempts": attempts, "hidden": len(ids) - len(attempts), "is_limited": principal.is_limited}
