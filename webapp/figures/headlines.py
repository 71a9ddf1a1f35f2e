"""The headline figures as text, each with its definition, for both pages and reports."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope
from reliability.figures.types import Headlines
from webapp.figures.numbers import availability, bounds, counted, format_hours, gpu_hours, money, number, percent
from webapp.figures.parameters import RowsBehind

BUCKET_NAMES = {
    "productive": "Productive training",
    "checkpoint": "Saving checkpoints",
    "lost_work": "Lost work",
    "recovery": "Recovery",
    "startup": "Start-up",
    "parked": "Waiting for its owner",
    "unobserved": "Not measured",
}
LOSS_PARTS = (
    "Lost work is training since the last checkpoint, which has to be done again, and time lost to a slowdown. "
    "Recovery is the time from the last step before an interruption to the first step after it: "
    "the stall, the queue and the restart."
)
ESTIMATED_LOSS = (
    "If the logs of a failed or preempted job do not show what it lost, the loss is estimated: its run time, at most "
    "30 minutes, times its GPUs. The cost of a slowdown is an estimate unless the job logs its steps."
)
FORMULAS = {
    "goodput": (
        "Productive training divided by the sum of productive training, saving checkpoints, lost work and recovery, "
        f"all in GPU-hours. Only jobs that log their training steps can be measured. {LOSS_PARTS} A run's first "
        "start-up, and time that it waited for its owner to resubmit it, are left out."
    ),
    "mtbf": (
        "The GPU-hours in which nodes were up, divided by the failures that began in the period. A failure is an "
        "incident that hardware, the network, storage or system software caused, or that took a node out of service. "
        "Without a node inventory, or for only some jobs, the GPU-hours allocated to jobs are used instead. The "
        "confidence interval assumes that failures are independent, so it is too narrow when they come in bursts."
    ),
    "mttr": (
        "The mean length of the repairs that ended in the period. A repair lasts from when a fault takes a node out "
        "of service until the node is back. Leaving out repairs that are still under way flatters the figure, so a "
        "second median counts each as having lasted at least as long as it has so far (the Kaplan-Meier estimate)."
    ),
    "gpu_hours_lost": (
        f"The lost work and recovery of interrupted jobs, including time limits and preemptions. {LOSS_PARTS} "
        f"{ESTIMATED_LOSS} The downtime of nodes is not included."
    ),
    "time_to_resume": (
        "The median time from a run's last training step before an interruption to its first step after the restart. "
        "A restart counts in the period in which training went on."
    ),
    "availability": (
        "The time that nodes were up, divided by that time plus the time that they were down with a fault. Each node "
        "counts by its GPUs. Planned downtime and power saving count neither for it nor against it."
    ),
}


_WITHOUT_ROWS = {"gpu_hours_lost": 0, "availability": 1}


class Detail(NamedTuple):
    text: str
    rows: RowsBehind | None = None


class Headline(NamedTuple):
    title: str
    meaning: str
    write: Callable[[float | None], str]
    unit: str
    higher_is_better: bool
    rows: RowsBehind
    details: Callable[[Headlines], Iterator[Detail]]

    def target_text(self, target: float) -> str:
        return f"{'at least' if self.higher_is_better else 'at most'} {self.write(target)} {self.unit}".strip()


class HeadlineText(NamedTuple):
    key: str
    kind: Headline
    value: float | None
    details: list[Detail]
    incomplete: bool

    @property
    def title(self) -> str:
        return self.kind.title

    @property
    def shown(self) -> str:
        return self.kind.write(self.value)

    @property
    def unit(self) -> str:
        return "" if self.value is None else self.kind.unit

    @property
    def rows(self) -> RowsBehind | None:
        """None when there are no rows to open, as when nothing was lost or no node was down."""
        return None if self.value in (None, _WITHOUT_ROWS.get(self.key)) else self.kind.rows

    @property
    def formula(self) -> str:
        return FORMULAS[self.key]


def headlines_of(figures: Headlines, scope: FiguresScope = WHOLE_CLUSTER) -> list[HeadlineText]:
    """Only those that the scope can have: nodes belong to no team, and jobs to no rack."""
    absent = ("goodput",) if scope.has_place else () if scope.covers_nodes else ("mttr", "availability")
    return [
        HeadlineText(key, kind, value, list(kind.details(figures)), value is not None and is_incomplete)
        for key, kind in HEADLINES.items()
        if key not in absent
        for value, is_incomplete in [(figures.value_of(key), key in figures.coverage.incomplete)]
    ]


def _goodput(figures: Headlines) -> Iterator[Detail]:
    goodput = figures.goodput
    if goodput.ratio is None:
        yield Detail("No job logged its training steps" if goodput.allocated_gpu_hours else "No GPU job is on record")
    elif goodput.allocated_gpu_hours:
        yield Detail("Measured on the jobs that log their training steps")
        allocated = number(goodput.allocated_gpu_hours)
        yield Detail(f"Those jobs had {percent(goodput.measured_share, 0)} of the {allocated} allocated GPU-hours")


def _mtbf(figures: Headlines) -> Iterator[Detail]:
    mtbf = figures.mtbf
    if figures.failures:
        apart = f", which is one every {format_hours(mtbf.cluster_hours)}" if mtbf.cluster_hours else ""
        yield Detail(counted(figures.failures, "failure") + apart, RowsBehind("incidents", "count", "failures"))
    else:
        yield Detail("No failure began in this period")
    if mtbf.gpu_hours_interval:
        yield Detail(f"95% confidence interval: {bounds(mtbf.gpu_hours_interval)} GPU-hours")
    if figures.unexplained:
        text = f"Leaves out {counted(figures.unexplained, 'incident')} whose cause is unclear"
        yield Detail(text, RowsBehind("incidents", "count", "unexplained"))
    if mtbf.basis == "allocated":
        yield Detail("Based on the GPU-hours allocated to jobs")


def _mttr(figures: Headlines) -> Iterator[Detail]:
    mttr = figures.mttr
    if mttr.finished:
        yield Detail(
            f"Based on {counted(mttr.finished, 'finished repair')}", RowsBehind("repairs", "count", "finished")
        )
    else:
        yield Detail("No repair ended in this period")
    if mttr.finished > 1:
        text = f"Median {format_hours(mttr.median_hours)}; 90% took {format_hours(mttr.p90_hours)} or less"
        yield Detail(text, RowsBehind("repairs", "median_hours", "finished"))
    if mttr.open:
        longest = f"{'the longest ' if mttr.open > 1 else ''}for {format_hours(mttr.oldest_open_hours)}"
        yield Detail(
            f"{counted(mttr.open, 'repair')} still under way, {longest}", RowsBehind("repairs", "count", "open")
        )
    if mttr.open and mttr.median_with_open_hours is not None:
        median = format_hours(mttr.median_with_open_hours)
        if mttr.finished < 2 or median != format_hours(mttr.median_hours):
            yield Detail(f"Median {median}, counting repairs still under way")


def _lost(figures: Headlines) -> Iterator[Detail]:
    lost, cost = figures.gpu_hours_lost, figures.cost
    if lost.jobs is None:
        yield Detail("No GPU job is on record")
    if cost and cost.jobs is not None:
        yield Detail(f"Worth {money(cost.jobs, cost.currency)}")
    if lost.estimated:
        text = f"Includes {number(lost.estimated)} estimated GPU-hours"
        yield Detail(text, RowsBehind("losses", "gpu_hours", "estimated"))


def _resume(figures: Headlines) -> Iterator[Detail]:
    resume = figures.time_to_resume
    if resume.count:
        yield Detail(f"Based on {counted(resume.count, 'restart')}", RowsBehind("restarts", "count"))
    else:
        yield Detail("No interrupted run was seen to restart")
    if resume.count > 1:
        text = f"Mean {format_hours(resume.mean_hours)}; 90% took {format_hours(resume.p90_hours)} or less"
        yield Detail(text, RowsBehind("restarts", "mean_hours"))


def _availability(figures: Headlines) -> Iterator[Detail]:
    lost, cost = figures.gpu_hours_lost, figures.cost
    if figures.availability is None:
        yield Detail("No node inventory covers this period")
    if lost.capacity:
        priced = f", worth {money(cost.capacity, cost.currency)}" if cost else ""
        text = f"Faulty nodes were down for {gpu_hours(lost.capacity)}{priced}"
        yield Detail(text, RowsBehind("downtime", "gpu_hours", "fault"))
    if lost.planned:
        text = f"Leaves out {gpu_hours(lost.planned)} of planned downtime"
        yield Detail(text, RowsBehind("downtime", "gpu_hours", "planned"))


HEADLINES = {
    "goodput": Headline(
        *("Goodput", "The share of GPU time spent on training that was kept", percent, ""),
        *(True, RowsBehind("goodput", "goodput"), _goodput),
    ),
    "mtbf": Headline(
        *("MTBF", "Mean time between failures", number, "GPU-hours"),
        *(True, RowsBehind("incidents", "mtbf_gpu_hours", "failures"), _mtbf),
    ),
    "mttr": Headline(
        *("MTTR", "Mean time to repair a faulty node", format_hours, ""),
        *(False, RowsBehind("repairs", "mean_hours", "finished"), _mttr),
    ),
    "gpu_hours_lost": Headline(
        *("Lost by jobs", "Work that had to be done again, and time spent restarting", number, "GPU-hours"),
        *(False, RowsBehind("losses", "gpu_hours"), _lost),
    ),
    "time_to_resume": Headline(
        *("Time to resume", "Median time from an interruption until training resumes", format_hours, ""),
        *(False, RowsBehind("restarts", "median_hours"), _resume),
    ),
    "availability": Headline(
        *("Availability", "The share of time that nodes were not down with a fault", availability, ""),
        *(True, RowsBehind("downtime", "availability", "fault"), _availability),
    ),
}


def gaps_in(figures: Headlines) -> list[str]:
    """Sentences that say what data the figures are missing."""
    coverage = figures.coverage
    gaps = [
        f"{source} cover {percent(share, 0)} of the period."
        for source, share, key in (("Job records", coverage.jobs, "goodput"), ("Node states", coverage.nodes, "mttr"))
        if share is not None and key in coverage.incomplete
    ]
    if coverage.jobs is None and coverage.nodes is None:
        gaps.append("No job records or node states have arrived.")
    if coverage.quiet_feeds:
        gaps.append(f"Data may be missing from feeds that have gone quiet: {', '.join(coverage.quiet_feeds)}.")
    if coverage.updating:
        gaps.append("New evidence is still being counted, so these figures may change.")
    return gaps
