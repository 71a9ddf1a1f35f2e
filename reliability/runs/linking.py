"""Working out which runs a change to some attempts has changed, and saving them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import inf
from operator import attrgetter
from typing import NamedTuple

import msgspec
from more_itertools import flatten, map_reduce

from ingest.bulk import insert_rows
from ingest.locks import lock_keys
from reliability.metrics.intervals import HOUR
from reliability.metrics.run_links import MAX_PAUSE, RunCandidate, RunEnd, RunLink, link_attempts
from reliability.models import Run, Training
from reliability.runs.members import NAMED, Course, Member, Reading

_TRAINING = ("attempt_id", "cluster", "family", "start", "end", "run_id", "relative", "link", "course")
_RUN = [field.attname for field in Run._meta.concrete_fields]
_encode = msgspec.msgpack.Encoder().encode
decode_link = msgspec.msgpack.Decoder(RunLink).decode
_decode_relative = msgspec.msgpack.Decoder(RunCandidate).decode
_decode_course = msgspec.msgpack.Decoder(Course).decode


class Linked(NamedTuple):
    member: Member
    link: RunLink


class Relinking(NamedTuple):
    runs: dict[int, list[Linked]]  # each run that may have changed, whole; empty if it is no more
    changed: set[int]  # the attempts whose Training rows are to be written
    outdated: set[int]  # those whose rows are to go first
    known_runs: set[int]  # of `runs`, those that had attempts before


def linked_of(row: Training) -> Linked:
    return Linked(Member(row.family, _decode_relative(row.relative), _decode_course(row.course)), decode_link(row.link))


def relink(cluster_id: int, reading: Reading) -> Relinking:
    """Chaining goes forward in time, so each family is chained again only from its earliest change."""
    held = Training.objects.filter(pk__among=reading.ids)
    families = {*held.values_list("family", flat=True), *(member.family for member in reading.members.values())}
    lock_keys(cluster_id, "run family", families)
    since: dict[str, float] = defaultdict(lambda: inf)
    arrivals: dict[str, list[RunCandidate]] = defaultdict(list)
    stored = held.values_list("pk", "family", "start", "run_id")
    outdated, known_runs = set(), set()
    for pk, family, start, run in stored:
        since[family] = min(since[family], start)
        outdated.add(pk)
        known_runs.add(run)
    for family, relative, _ in reading.members.values():
        since[family] = min(since[family], relative.start)
        arrivals[family].append(relative)
    links: dict[int, RunLink] = {}
    runs = set(known_runs)
    for family, kin in _stored_families(since, reading.ids).items():
        earlier = [tail for tail in kin if tail.attempt.start < since[family]]
        later = {tail.attempt.attempt: tail for tail in kin if tail.attempt.start >= since[family]}
        continued = {tail.link.previous for tail in earlier}
        tails = [tail for tail in earlier if tail.attempt.attempt not in continued]
        relatives = [*arrivals[family], *(tail.attempt for tail in later.values())]
        known_runs.update(tail.link.run for tail in kin)
        for attempt, link in link_attempts(relatives, tails, named=family.startswith(NAMED)).items():
            if attempt not in later or later[attempt].link != link:
                links[attempt] = link
                runs |= {link.run, later[attempt].link.run if attempt in later else link.run}
        outdated.update(attempt for attempt in later if attempt in links)
    known_runs &= runs
    return Relinking(_whole_runs(runs, known_runs, links, reading), set(links), outdated, known_runs)


def _stored_families(since: Mapping[str, float], left_out: set[int]) -> dict[str, list[RunEnd]]:
    """Those that changed at about the same time are read together."""
    families: dict[str, list[RunEnd]] = {family: [] for family in since}
    earliest = {family: start - MAX_PAUSE - HOUR for family, start in since.items()}
    for together in map_reduce(since, lambda family: since[family] // MAX_PAUSE).values():
        rows = Training.objects.filter(family__among=together, end__gte=min(earliest[family] for family in together))
        for pk, family, end, relative, link in rows.values_list("pk", "family", "end", "relative", "link"):
            if end >= earliest[family] and pk not in left_out:
                families[family].append(RunEnd(_decode_relative(relative), decode_link(link)))
    return families


def _whole_runs(
    run_ids: set[int], known: set[int], links: dict[int, RunLink], reading: Reading
) -> dict[int, list[Linked]]:
    runs: dict[int, list[Linked]] = {run: [] for run in run_ids}
    found = [Linked(member, links[attempt]) for attempt, member in reading.members.items()]
    for row in Training.objects.filter(run_id__among=known) if known else ():
        if row.pk not in reading.ids:
            member, link = linked_of(row)
            found.append(Linked(member, links.get(row.pk, link)))
    for one in sorted(found, key=lambda one: (one.member.relative.start, one.member.relative.job)):
        runs[one.link.run].append(one)
    return runs


def save_runs(cluster_id: int, relinking: Relinking, runs: Iterable[Run]) -> None:
    """Call it in a transaction."""
    if relinking.outdated:
        Training.objects.filter(pk__among=relinking.outdated).delete()
    if relinking.known_runs:
        Run.objects.filter(pk__among=relinking.known_runs).delete()
    trainings = (
        (one.attempt, cluster_id, family, one.start, one.end, link.run, _encode(one), _encode(link), _encode(course))
        for (family, one, course), link in flatten(relinking.runs.values())
        if one.attempt in relinking.changed
    )
    insert_rows(Training, _TRAINING, trainings)
    insert_rows(Run, _RUN, map(attrgetter(*_RUN), runs))
