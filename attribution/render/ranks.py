"""The picture of the ranks as lines of text."""

from collections.abc import Iterator

from attribution.hostlist import fold_numbers
from attribution.ranks.picture import Lane, Part, RankPicture

MOST_LANES_SHOWN, MOST_LATE_SHOWN = 12, 5


def rank_heading(picture: RankPicture) -> str:
    heard = f"{picture.world:,}" if picture.heard >= picture.world else f"{picture.heard:,} of {picture.world:,}"
    return f"Ranks compared ({heard}, from {' and '.join(picture.sources)})"


def rank_lines(picture: RankPicture) -> list[str]:
    """The wait chain from its end outwards, and then who is late."""
    lines = list(_chain(picture))
    if len(lines) > MOST_LANES_SHOWN:
        lines[MOST_LANES_SHOWN:] = [f"and {len(lines) - MOST_LANES_SHOWN} more, in --format json"]
    if picture.slowdown:
        late = sorted((bar for bar in picture.lateness if bar.seconds >= 0.001), key=lambda bar: -bar.seconds)
        figures = [f"rank {bar.rank} by {bar.seconds * 1000:,.0f} ms" for bar in late[:MOST_LATE_SHOWN]]
        lines += [f"Typically late: {', '.join(figures)}"] if figures else []
    return lines or [picture.summary]


def _chain(picture: RankPicture) -> Iterator[str]:
    alike: dict[tuple[str, tuple[int, ...], Part], list[Lane]] = {}
    for lane in picture.lanes:
        alike.setdefault((lane.text, lane.waits_for, lane.part), []).append(lane)
    for (text, waits_for, part), lanes in alike.items():
        awaited = [picture.lanes[index] for index in waits_for]
        mark = " (culprit)" if part is Part.CULPRIT else ""
        who = _who(lanes)
        yield f"{who[0].upper()}{who[1:]}{mark}: {text}" + (f", for {_who(awaited)}" if awaited else "")


def _who(lanes: list[Lane]) -> str:
    count, ranks = sum(lane.count for lane in lanes), ",".join(lane.ranks for lane in lanes if lane.ranks)
    if not ranks:
        return f"{count:,} process{'es' * (count > 1)}"
    if len(ranks) > 40:
        return f"{count:,} ranks"
    if count == len(lanes) and all(lane.ranks for lane in lanes):
        ranks = fold_numbers(int(lane.ranks) for lane in lanes)
    node = f" on {lanes[0].nodes}" if len({lane.nodes for lane in lanes}) == 1 and lanes[0].nodes else ""
    return f"rank{'s' * (count > 1)} {ranks}{node}"
