"""The headline figures as text, each with its formula, for both pages and reports."""

from collections.abc import Iterator
from typing import NamedTuple

from reliability.figures.types import Headlines
from webapp.figures.numbers import bounds, counted, format_hours, gpu_hours, money, number, percent

BUCKET_NAMES = {
    "productive": "Productive",
    "checkpoint": "Checkpoint",
    "lost_work": "Lost work",
    "recovery": "Recovery",
    "startup": "Start-up",
    "parked": "Parked",
    "unobserved": "Unobserved",
}
FORMULAS = {
    "goodput": (
        "Productive / (productive + checkpoint + lost work + recovery), in GPU-hours, over the jobs whose steps are "
        "known. Recovery runs from the last step before an interruption to the first after it. A run's first "
        "start-up, and time that its owner left it parked, are left out."
    ),
    "mtbf": (
        "GPU-hours in service and up / failures. A failure is an incident that is infrastructure or holds a fault "
        "outage, in the period in which it began. Without an inventory, or for some jobs only, allocated GPU-hours "
        "stand in. The 95% interval assumes independent failures, so it is too narrow when they come in bursts."
    ),
    "mttr": (
        "The mean length of the fault outages that ended in the period. Open ones are counted beside it, and the "
        "median with open repairs (Kaplan-Meier) takes each to have lasted at least its age."
    ),
    "time_to_resume": "From a run's last progress before an interruption to its next, in the period of the latter.",
    "availability": "Time up / (time up + fault downtime), by GPUs. Planned and power-saving time is left out.",
    "gpu_hours_lost": (
        "Jobs lose the work since their last checkpoint, and the recovery. An interrupted job that shows no progress "
        "is charged an estimate: its run time, at most 30 minutes, times its GPUs. Capacity loss is fault downtime "
        "times the node's GPUs, and is kept apart."
    ),
}


class HeadlineText(NamedTuple):
    key: str
    title: str
    value: float | None
    shown: str
    unit: str
    details: list[str]
    higher_is_better: bool
    incomplete: bool

    @property
    def formula(self) -> str:
        return FORMULAS[self.key]


def headlines_of(figures: Headlines) -> list[HeadlineText]:
    def headline(
        key: str, title: str, value: float | None, shown: str, details: Iterator[str], unit: str = ""
    ) -> HeadlineText:
        better = key in ("goodput", "mtbf", "availability")
        incomplete = value is not None and key in figures.coverage.incomplete
        return HeadlineText(key, title, value, shown, "" if value is None else unit, list(details), better, incomplete)

    ratio, mtbf, mttr = figures.goodput.ratio, figures.mtbf.gpu_hours, figures.mttr.mean_hours
    lost, resume, up = figures.gpu_hours_lost.jobs, figures.time_to_resume.median_hours, figures.availability
    return [
        headline("goodput", "Goodput", ratio, percent(ratio), _goodput(figures)),
        headline("mtbf", "MTBF", mtbf, number(mtbf), _mtbf(figures), "GPU-hours"),
        headline("mttr", "MTTR", mttr, format_hours(mttr), _mttr(figures)),
        headline("gpu_hours_lost", "Lost by jobs", lost, number(lost), _lost(figures), "GPU-hours"),
        headline("time_to_resume", "Time to resume", resume, format_hours(resume), _resume(figures)),
        headline("availability", "Availability", up, percent(up, 2), _availability(figures)),
    ]


def _goodput(figures: Headlines) -> Iterator[str]:
    goodput = figures.goodput
    if goodput.ratio is None:
        yield "No job showed its steps" if goodput.allocated_gpu_hours else "No GPU job is on record"
    else:
        yield f"Measured on {percent(goodput.measured_share, 0)} of {gpu_hours(goodput.allocated_gpu_hours)}"


def _mtbf(figures: Headlines) -> Iterator[str]:
    mtbf = figures.mtbf
    yield counted(figures.failures, "failure") + (
        f", {format_hours(mtbf.cluster_hours)} apart" if mtbf.cluster_hours else ""
    )
    if mtbf.gpu_hours_interval:
        yield f"95%: {bounds(mtbf.gpu_hours_interval)}"
    if figures.unexplained:
        yield f"And {figures.unexplained:,} unexplained"
    if mtbf.basis == "allocated":
        yield "On allocated GPU-hours"


def _mttr(figures: Headlines) -> Iterator[str]:
    mttr = figures.mttr
    if mttr.finished:
        yield f"{counted(mttr.finished, 'repair')}, median {format_hours(mttr.median_hours)}"
        yield f"p90 {format_hours(mttr.p90_hours)}"
    else:
        yield "No repair ended"
    if mttr.open:
        yield f"{mttr.open:,} open, the oldest {format_hours(mttr.oldest_open_hours)}"
    if mttr.open and mttr.median_with_open_hours is not None:
        yield f"Median with those {format_hours(mttr.median_with_open_hours)}"


def _lost(figures: Headlines) -> Iterator[str]:
    lost, cost = figures.gpu_hours_lost, figures.cost
    if cost and cost.jobs is not None:
        yield money(cost.jobs, cost.currency)
    if lost.estimated:
        yield f"{number(lost.estimated)} of them estimated"
    if lost.capacity is not None:
        priced = f" ({money(cost.capacity, cost.currency)})" if cost else ""
        yield f"{'And ' if lost.jobs is not None else ''}{gpu_hours(lost.capacity)} in downtime{priced}"


def _resume(figures: Headlines) -> Iterator[str]:
    resume = figures.time_to_resume
    if resume.count:
        yield f"Median of {counted(resume.count, 'restart')}"
        yield f"Mean {format_hours(resume.mean_hours)}"
        yield f"p90 {format_hours(resume.p90_hours)}"
    else:
        yield "No interrupted run was seen to resume"


def _availability(figures: Headlines) -> Iterator[str]:
    if figures.availability is None:
        yield "No node inventory covers it"
    elif figures.gpu_hours_lost.planned:
        yield f"Beside {gpu_hours(figures.gpu_hours_lost.planned)} of planned downtime"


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
        gaps.append("New evidence is still being counted.")
    return gaps
