"""What a person says in place of the engine."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from django.core.exceptions import ValidationError
from more_itertools import chunked

from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.hostlist import HostListError, expand_hosts, fold_hosts
from attribution.rule_schema import SymptomKind
from attribution.ruleset import RuleError
from ingest.clusters import node_name
from ingest.models import Node
from ingest.rules import current_rules
from reliability.audit import keepable
from reliability.verdicts import Ruling

LONGEST_CAUSE = 200
MOST_NODES = 20_000
UNNAMED_CAUSE = "other"
_CAUSES = {SubDomain.NONE.value: "none", SubDomain.UNATTRIBUTED.value: "unknown"}
_NOWHERE = (SubDomain.NONE, SubDomain.SCHEDULER, SubDomain.UNATTRIBUTED)


class Answer(NamedTuple):
    """What is None is taken from the diagnosis, as far as it still fits."""

    sub_domain: str
    cause: str | None = None
    nodes: Sequence[str] | None = None  # names or host lists

    def checked(self, cluster_id: int) -> "Answer":
        if self.sub_domain not in list(SubDomain):
            raise ValidationError(f"{self.sub_domain[:80]!r} is not a sub-domain. Use {', '.join(SubDomain)}.")
        if self.cause and len(self.cause) > LONGEST_CAUSE:
            raise ValidationError(f"A cause has at most {LONGEST_CAUSE} characters. Put the rest in the reason.")
        cause = re.sub(r"\s+", " ", keepable(self.cause or "")) or None
        return Answer(self.sub_domain, cause, None if self.nodes is None else _known_nodes(cluster_id, self.nodes))

    def applied_to(self, engine: Ruling) -> Ruling:
        same = self.sub_domain == engine.sub_domain
        cause = self.cause or (engine.cause if same else _CAUSES.get(self.sub_domain, UNNAMED_CAUSE))
        # The node on which a user's exception was raised is not blamed unless the person names it.
        newly_blamed = self.sub_domain in INFRASTRUCTURE and engine.sub_domain == SubDomain.APPLICATION
        kept = engine.nodes if same or not (newly_blamed or self.sub_domain in _NOWHERE) else []
        nodes = kept if self.nodes is None else list(self.nodes)
        component = engine.component if self.sub_domain in INFRASTRUCTURE and not nodes else ""
        return Ruling(self.sub_domain, cause, nodes, component)


def known_causes() -> list[str]:
    """Those that the rules can give. None while the site's rules are broken."""
    try:
        symptoms = current_rules().symptoms.values()
    except RuleError:
        return []
    return sorted({one.cause or one.id.replace(".", "_") for one in symptoms if one.kind is SymptomKind.FAULT})


def in_words(ruling: Ruling) -> str:
    place = ruling.component or fold_hosts(ruling.nodes)
    return f"{ruling.sub_domain.replace('_', ' ')}, {ruling.cause}" + (f", on {place}" if place else "")


def _known_nodes(cluster_id: int, lists: Sequence[str]) -> list[str]:
    names: set[str] = set()
    for hosts in lists:
        try:
            names.update(map(node_name, expand_hosts(hosts)))
        except HostListError as error:
            raise ValidationError(f"The nodes cannot be read: {error}.") from None
        if len(names) > MOST_NODES:
            raise ValidationError(f"An override names at most {MOST_NODES:,} nodes. Leave them out if all failed.")
    nodes = Node.objects.filter(cluster_id=cluster_id).values_list("name", flat=True)
    known = {name for batch in chunked(names, 5000) for name in nodes.filter(name__in=batch)}
    if unknown := names - known:
        raise ValidationError(
            f"The cluster has no node {fold_hosts(unknown)[:200]}. Check the spelling, or import its inventory first."
        )
    return sorted(names)
