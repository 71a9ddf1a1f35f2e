"""What comparing the ranks found, in words."""

from collections.abc import Collection

from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks.hangs import Hang
from attribution.ranks.picture import RankProblem
from attribution.ranks.slowdowns import Slowdown
from attribution.ranks.traces import Liveness
from attribution.ranks.waits import Wait
from attribution.ranks.world import World

LONGEST_LIST = 60


def shorten_list(folded: str) -> str:
    return folded if len(folded) <= LONGEST_LIST else folded[:LONGEST_LIST].rpartition(",")[0] + ",…"


def describe_nodes(ranks: Collection[int], layout: World) -> str:
    return shorten_list(fold_hosts(filter(None, map(layout.node_of, ranks))))


def describe_ranks(ranks: Collection[int], layout: World) -> str:
    """As in "ranks 12,14 on gpu-04"."""
    if all(rank >= 0 for rank in ranks):
        folded = fold_numbers(ranks)
        named = f"rank{'s' * (len(ranks) > 1)} {folded}" if len(folded) <= LONGEST_LIST else f"{len(ranks):,} ranks"
    else:
        named = f"process {layout.standings[min(ranks)].trace.pid}" if len(ranks) == 1 else f"{len(ranks):,} processes"
    nodes = describe_nodes(ranks, layout)
    return f"{named} on {nodes}" if nodes and not nodes.endswith("…") else named


def most_relevant_wait(hang: Hang, rank: int) -> Wait | None:
    """The one that shows best what is wrong with this end of the chain."""
    own, awaited = hang.chain.waits_of.get(rank, []), hang.chain.awaited_in.get(rank, [])
    if own and hang.ends[rank] is not RankProblem.NOT_ENTERED:
        return next((wait for wait in own if wait.passed), own[0])
    return min(awaited, key=lambda wait: (wait.is_transfer, wait.since or 0, wait.team.size), default=None)


def describe_culprit(hang: Hang, rank: int, layout: World) -> str:
    """What one culprit did, to follow its name. It reads the same of one rank and of several."""
    trouble, wait = hang.ends[rank], most_relevant_wait(hang, rank)
    place = wait.label if wait else "the next collective"
    if mismatch := next((one for one in hang.mismatches if rank in one.odd), None):
        return f"ran {mismatch.difference}, at collective {mismatch.sequence} of {mismatch.team.label}"
    if trouble is RankProblem.DEAD:
        is_dead = layout.standings[rank].trace.life is Liveness.DEAD
        return "died or froze, and stayed out of reach" if is_dead else "stopped answering"
    if trouble is RankProblem.NO_DUMP:
        return f"left no {'current ' * (rank in layout.standings)}dump, and may never have entered {place}"
    if trouble is RankProblem.INCONSISTENT:
        return f"entered {place} out of turn, leaving others to wait elsewhere"
    if trouble is RankProblem.NOT_ENTERED:
        return f"never {'answered' if wait and wait.is_transfer else 'entered'} {place}"
    if wait and rank in wait.unstarted:
        return f"issued {place}, but the device never began it"
    return f"stalled in {place}" + (", which others finished" if wait and wait.passed else "")


def describe_hang(hang: Hang, layout: World) -> str:
    if hang.group_only:
        return _of_group(hang, layout)
    parts = []
    for trouble in dict.fromkeys([hang.trouble, *hang.ends.values()]):
        ranks = sorted(rank for rank, own in hang.ends.items() if own is trouble)
        deeds = {describe_culprit(hang, rank, layout) for rank in ranks[:100]}
        if len(deeds) == 1:
            parts.append(f"{describe_ranks(ranks, layout)} {deeds.pop()}")
        else:
            parts += [f"{describe_ranks([rank], layout)} {describe_culprit(hang, rank, layout)}" for rank in ranks[:2]]
            parts += [f"so did {describe_ranks(ranks[2:], layout)}"] if ranks[2:] else []
    return _capital("; ".join(parts))


def _of_group(hang: Hang, layout: World) -> str:
    everyone, first = len(hang.ends) >= layout.size, min(hang.ends)
    group, wait = "all ranks" if everyone else describe_ranks(hang.ends, layout), most_relevant_wait(hang, first)
    if hang.mismatches:
        said = f"{group} disagreed at collective {hang.mismatches[0].sequence} of {hang.mismatches[0].team.label}: "
        said += hang.mismatches[0].difference
    elif hang.circular:
        said = f"{group} waited for each other in different operations"
    elif hang.trouble is RankProblem.STALLED:
        said = f"{group} entered {wait.label if wait else 'a collective'}, and it never finished"
    elif hang.trouble is RankProblem.DEAD:
        said = f"{group} stopped answering"
    elif hang.trouble is RankProblem.NO_DUMP:
        said = f"the wait leads to {group}, from which there is no current dump"
    else:
        said = f"the wait leads to {group}, some of which may be waiting where nothing is recorded"
    return f"{_capital(said)}. The evidence narrows it to this group, not to a rank"


def describe_slowdown(slowdown: Slowdown, lateness: dict[int, float], layout: World) -> str:
    parts, ranks = [], describe_ranks(slowdown.ranks, layout)
    if slowdown.trouble is not RankProblem.SLOW_COMMUNICATION:
        latest = max(lateness.get(rank, 0.0) for rank in slowdown.ranks)
        late = [rank for rank in slowdown.ranks if 2 * lateness.get(rank, 0.0) >= latest]
        parts.append(
            f"{describe_ranks(late if slowdown.group_only else slowdown.ranks, layout)} typically arrived {_short(latest)} late"
        )
    if slowdown.groups:
        worst, more = slowdown.groups[0], len(slowdown.groups) - 1
        took = f"{worst.operation} in {worst.team.label} took {_short(worst.seconds)} instead of {_short(worst.usual)}"
        parts.append(took + (f", and {more} more group{'s' * (more > 1)} slowed too" if more else ""))
    said = _capital("; ".join(parts))
    if slowdown.group_only:
        return f"{said}. The evidence narrows it to {ranks} as a group, not to a rank"
    return f"{said}. They have only {ranks} in common" if slowdown.trouble is RankProblem.SLOW_COMMUNICATION else said


def _short(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:] if not text.startswith("all_") and "_" not in text.split()[0] else text
