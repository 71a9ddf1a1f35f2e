"""Sentences that describe a hang or a slowdown."""

from collections.abc import Collection

from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks.hangs import Hang
from attribution.ranks.picture import RankProblem
from attribution.ranks.slowdowns import Slowdown
from attribution.ranks.traces import Liveness
from attribution.ranks.waits import Wait
from attribution.ranks.world import World

MAX_LIST_LENGTH = 60


def shorten_list(folded: str) -> str:
    return folded if len(folded) <= MAX_LIST_LENGTH else folded[:MAX_LIST_LENGTH].rpartition(",")[0] + ",…"


def describe_nodes(ranks: Collection[int], world: World) -> str:
    return shorten_list(fold_hosts(filter(None, map(world.node_of, ranks))))


def describe_ranks(ranks: Collection[int], world: World) -> str:
    """As in "ranks 12,14 on gpu-04"."""
    if all(rank >= 0 for rank in ranks):
        folded = fold_numbers(ranks)
        named = f"rank{'s' * (len(ranks) > 1)} {folded}" if len(folded) <= MAX_LIST_LENGTH else f"{len(ranks):,} ranks"
    else:
        named = f"process {world.states[min(ranks)].trace.pid}" if len(ranks) == 1 else f"{len(ranks):,} processes"
    nodes = describe_nodes(ranks, world)
    return f"{named} on {nodes}" if nodes and not nodes.endswith("…") else named


def most_relevant_wait(hang: Hang, rank: int) -> Wait | None:
    """The wait that best shows what is wrong with this culprit."""
    own, awaited = hang.graph.waits_of.get(rank, []), hang.graph.awaited_in.get(rank, [])
    if own and hang.culprits[rank] is not RankProblem.NOT_ENTERED:
        return next((wait for wait in own if wait.finished_by_peer), own[0])
    return min(awaited, key=lambda wait: (wait.is_p2p, wait.since or 0, wait.group.size), default=None)


def describe_culprit(hang: Hang, rank: int, world: World) -> str:
    """What a culprit did, as a phrase to follow its name. The phrase fits one rank and several."""
    problem, wait = hang.culprits[rank], most_relevant_wait(hang, rank)
    place = wait.label if wait else "the next collective"
    if mismatch := next((found for found in hang.mismatches if rank in found.outliers), None):
        return f"ran {mismatch.difference}, at collective #{mismatch.sequence} of {mismatch.group.in_words}"
    if problem is RankProblem.DEAD:
        is_dead = world.states[rank].trace.life is Liveness.DEAD
        return "died or froze, and could not be reached" if is_dead else "stopped responding"
    if problem is RankProblem.NO_DUMP:
        return f"left no {'current ' * (rank in world.states)}dump, and may never have joined {place}"
    if problem is RankProblem.INCONSISTENT:
        return f"joined {place} out of order, leaving others to wait elsewhere"
    if problem is RankProblem.NOT_ENTERED:
        return f"never {'answered' if wait and wait.is_p2p else 'joined'} {place}"
    if wait and rank in wait.unstarted:
        return f"issued {place}, but the GPU never started it"
    return f"stalled in {place}" + (", which other ranks finished" if wait and wait.finished_by_peer else "")


def describe_hang(hang: Hang, world: World) -> str:
    if hang.group_only:
        return _describe_group_hang(hang, world)
    parts = []
    for problem in dict.fromkeys([hang.problem, *hang.culprits.values()]):
        ranks = sorted(rank for rank, own in hang.culprits.items() if own is problem)
        phrases = {describe_culprit(hang, rank, world) for rank in ranks[:100]}
        if len(phrases) == 1:
            parts.append(f"{describe_ranks(ranks, world)} {phrases.pop()}")
        else:
            parts += [f"{describe_ranks([rank], world)} {describe_culprit(hang, rank, world)}" for rank in ranks[:2]]
            parts += [f"so did {describe_ranks(ranks[2:], world)}"] if ranks[2:] else []
    return _capitalize("; ".join(parts))


def _describe_group_hang(hang: Hang, world: World) -> str:
    everyone, first = len(hang.culprits) >= world.size, min(hang.culprits)
    ranks, wait = "all ranks" if everyone else describe_ranks(hang.culprits, world), most_relevant_wait(hang, first)
    if hang.mismatches:
        mismatch = hang.mismatches[0]
        text = f"{ranks} disagreed at collective #{mismatch.sequence} of {mismatch.group.in_words}: "
        text += mismatch.difference
    elif hang.is_deadlock:
        text = f"{ranks} waited for each other in different operations"
    elif hang.problem is RankProblem.STALLED:
        text = f"{ranks} joined {wait.label if wait else 'a collective'}, and it never finished"
    elif hang.problem is RankProblem.DEAD:
        text = f"{ranks} stopped responding"
    elif hang.problem is RankProblem.NO_DUMP:
        text = f"the job was waiting for {ranks}, which left no current dump"
    else:
        text = f"the job was waiting for {ranks}, some of which may be stuck in code that is not traced"
    return f"{_capitalize(text)}. The evidence points to this group of ranks, but not to a single rank"


def describe_slowdown(slowdown: Slowdown, lateness: dict[int, float], world: World) -> str:
    parts, ranks = [], describe_ranks(slowdown.ranks, world)
    if slowdown.problem is not RankProblem.SLOW_COMMUNICATION:
        latest = max(lateness.get(rank, 0.0) for rank in slowdown.ranks)
        late = [rank for rank in slowdown.ranks if 2 * lateness.get(rank, 0.0) >= latest]
        stragglers = describe_ranks(late, world) if slowdown.group_only else ranks
        parts.append(f"{stragglers} typically reached collectives {_duration(latest)} late")
    if slowdown.groups:
        worst, more = slowdown.groups[0], len(slowdown.groups) - 1
        seconds, usual = _duration(worst.seconds), _duration(worst.usual)
        took = f"{worst.operation} in {worst.group.in_words} took {seconds} instead of {usual}"
        parts.append(took + (f", and {more} more group{'s' * (more > 1)} slowed too" if more else ""))
    text = _capitalize("; ".join(parts))
    if slowdown.group_only:
        return f"{text}. The evidence points to {ranks} as a group, but not to a single rank"
    if slowdown.problem is RankProblem.SLOW_COMMUNICATION:
        return f"{text}. The slow groups have only {ranks} in common"
    return text


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def _capitalize(text: str) -> str:
    return text[0].upper() + text[1:] if not text.startswith("all_") and "_" not in text.split()[0] else text
