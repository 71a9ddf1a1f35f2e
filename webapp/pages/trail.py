"""A diagnosis's evidence, arranged for the page: as a list, and as a tree from root to symptoms."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.urls import reverse

from attribution.diagnosis import Citation, DiagnosisResult
from attribution.enums import EvidenceRole, SubDomain
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.timeline.lanes import hosts_of
from webapp.pages.labels import duration

MAX_LIST_LENGTH = 28

MAX_ALTERNATIVES = 3


@dataclass(frozen=True)
class Speakers:
    """The nodes and ranks that printed a line. A few are shown by name, and many by their number."""

    nodes: str  # folded
    node_count: int
    ranks: str  # folded
    rank_count: int

    @property
    def brief(self) -> str:
        nodes = self.nodes if self._names_nodes else f"{self.node_count:,} nodes"
        return " · ".join(filter(None, (nodes, self.brief_ranks)))

    @property
    def brief_ranks(self) -> str:
        if len(self.ranks) > MAX_LIST_LENGTH:
            return f"{self.rank_count:,} ranks"
        return self.ranks and f"rank{'' if self.rank_count == 1 else 's'} {self.ranks}"

    @property
    def is_abridged(self) -> bool:
        return not self._names_nodes or len(self.ranks) > MAX_LIST_LENGTH

    @property
    def _names_nodes(self) -> bool:
        return self.node_count == 1 or len(self.nodes) <= MAX_LIST_LENGTH


def speakers_of(citations: Sequence[Citation]) -> Speakers:
    nodes = set[str]().union(*map(hosts_of, citations))
    if len(citations) == 1:  # already folded, which for a storm is the costly part
        only = citations[0]
        return Speakers(only.nodes or only.node or "", len(nodes), only.ranks, sum(map(len, _ranges(only.ranks))))
    ranks = set[int]().union(*(run for citation in citations for run in _ranges(citation.ranks)))
    return Speakers(fold_hosts(nodes), len(nodes), fold_numbers(ranks), len(ranks))


def _ranges(folded: str) -> Iterator[range]:
    for piece in filter(None, folded.split(",")):
        first, _, last = piece.partition("-")
        yield range(int(first), int(last or first) + 1)


@dataclass(frozen=True)
class TrailItem:
    index: int
    citation: Citation
    url: str | None  # the cited line in the log viewer
    has_rule: bool  # the rule catalogue explains the symptom
    speakers: Speakers
    stream: int | None  # the file, if this reader may open it

    @property
    def number(self) -> int:
        return self.index + 1

    @property
    def anchor(self) -> str:
        return f"#evidence-{self.number}"


@dataclass(frozen=True)
class ChainBox:
    """A box in the picture. Siblings with one symptom share a box."""

    items: list[TrailItem]
    speakers: Speakers
    count: int
    delay: str
    effects: list["ChainBox"]

    @property
    def item(self) -> TrailItem:
        return self.items[0]


@dataclass(frozen=True)
class Trail:
    items: list[TrailItem]
    causal: list[TrailItem]
    set_aside: list[TrailItem]
    chain: list[ChainBox]
    grounds: list[TrailItem]  # the root's line, or the line of each alternative

    @property
    def has_chain(self) -> bool:
        return any(link.effects for link in self.chain)


def arrange_trail(
    answer: DiagnosisResult, streams: Mapping[str, int], symptoms: Container[str], log_query: str
) -> Trail:
    """`streams` has the files that this reader may open."""
    items = [
        TrailItem(
            index,
            citation,
            _log_url(citation, streams, log_query),
            citation.symptom in symptoms,
            speakers_of([citation]),
            streams.get(citation.file),
        )
        for index, citation in enumerate(answer.evidence)
    ]
    causal = [item for item in items if item.citation.role is not EvidenceRole.CONTEXT]
    effects: defaultdict[int | None, list[TrailItem]] = defaultdict(list)
    for item in causal:
        if item.citation.role is EvidenceRole.SYMPTOM:
            effects[item.citation.explained_by].append(item)
    roots = [item for item in causal if item.citation.role is EvidenceRole.ROOT]
    chain = _links(roots, effects, answer.fault_time)
    grounds = [link.item for link in chain[: MAX_ALTERNATIVES if answer.sub_domain is SubDomain.AMBIGUOUS else 1]]
    return Trail(items, causal, [item for item in items if item.citation.role is EvidenceRole.CONTEXT], chain, grounds)


def _links(
    items: list[TrailItem], effects: Mapping[int | None, list[TrailItem]], began: datetime | None
) -> list[ChainBox]:
    groups: defaultdict[str, list[TrailItem]] = defaultdict(list)
    for item in items:
        groups[item.citation.title].append(item)
    return [
        ChainBox(
            items=group,
            speakers=speakers_of([item.citation for item in group]) if group[1:] else group[0].speakers,
            count=sum(item.citation.count for item in group),
            delay="" if group[0].citation.role is EvidenceRole.ROOT else _delay(began, group[0].citation.time),
            effects=_links([effect for item in group for effect in effects.get(item.index, [])], effects, began),
        )
        for group in groups.values()
    ]


def _delay(began: datetime | None, time: datetime | None) -> str:
    return duration(time - began) if began and time and time - began >= timedelta(seconds=1) else ""


def _log_url(citation: Citation, streams: Mapping[str, int], query: str) -> str | None:
    if citation.line is None or citation.file not in streams:
        return None
    return f"{reverse('log', args=[streams[citation.file]])}?{query}&line={citation.line}"
