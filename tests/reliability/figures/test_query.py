from datetime import UTC, datetime, timedelta

from django.utils import timezone
from pytest import approx  # noqa: PT013

from ingest.models import Attempt, Cluster, Feed
from ingest.outbox.inline import run_due_tasks
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import JobOwners, last_days, window_between
from reliability.figures.types import ReviewAgreement
from reliability.metrics.intervals import Grain, Interval
from reliability.models import Incident, Outage
from reliability.outages.review import Correction, correct
from reliability.review.overrides import OverrideInput, confirm, override
from tests.reliability.figures.training import buckets, figures, log, metrics_query, record, worked_example
from tests.reliability.scenes import DAY, HOUR, at, xid


def fleet(nodes, *outages):
    inventory = "".join(f"n{node},8,2026-01-01T00:00:00Z\n" for node in range(nodes))
    rows = "".join(
        f"n{node},{at(start).isoformat()},{at(end).isoformat() if end else ''},GPU lost\n"
        for node, start, end in outages
    )
    return {"nodes.csv": f"node,gpus,in_service_from\n{inventory}", "outages.csv": f"node,start,end,reason\n{rows}"}


def test_13_failures_of_1024_gpus_in_two_weeks(cluster, send):
    send(cluster, fleet(128, *((day, day * DAY + 1, day * DAY + 1) for day in range(13))))

    found = figures(cluster, (0, 14 * DAY))

    assert (found.failures, found.episodes, found.mtbf.basis) == (13, 13, "in_service")
    assert (found.mtbf.gpu_hours, found.mtbf.cluster_hours) == approx((26466.46, 25.846), abs=0.01)
    assert found.mtbf.gpu_hours_interval == approx((15477.2, 49706.2), abs=0.1)
    assert (found.goodput.ratio, found.gpu_hours_lost.jobs) == (None, None)


def test_an_outage_across_a_weeks_edge_and_a_week_with_no_failure(cluster, send):
    send(cluster, fleet(10, (0, 7 * DAY - 2 * HOUR, 7 * DAY + 6 * HOUR), (1, 20 * DAY, None)))

    first, second, third = metrics_query(cluster, (0, 21 * DAY)).trend(Grain.WEEK)

    assert (first.failures, first.gpu_hours_lost.capacity, first.mttr.mean_hours, first.mttr.open) == (1, 16, None, 1)
    assert (second.failures, second.gpu_hours_lost.capacity, second.mttr.mean_hours, second.mttr.open) == (0, 48, 8, 0)
    assert (second.mtbf.gpu_hours, second.mtbf.gpu_hours_interval[1]) == (None, None)
    assert "mtbf" not in second.coverage.incomplete
    assert (third.mttr.open, third.mttr.oldest_open_hours) == (1, 24)


def test_the_week_in_which_the_clocks_go_forward(db, send):
    berlin = Cluster.objects.create(name="berlin", timezone="Europe/Berlin")
    send(berlin, fleet(1, (0, 0, 1)) | record(1, 26 * DAY + 23 * HOUR, 28 * DAY + HOUR))

    week = FiguresQuery(berlin, window_between("2026-03-23", "2026-03-30", berlin.zone))

    assert week.headlines().mtbf.exposure_gpu_hours == 167 * 8
    assert [day.goodput.allocated_gpu_hours for day in week.trend(Grain.DAY)][-2:] == [60, 23 * 60]


def test_a_corrected_outage_changes_the_figures(cluster, send, rita):
    send(cluster, fleet(10, (0, HOUR, 9 * HOUR)))

    correct(rita, [Outage.objects.get().pk], Correction(end=at(3 * HOUR)), "The ticket was closed late.")
    run_due_tasks()

    assert (figures(cluster).mttr.mean_hours, figures(cluster).availability) == approx((2, 1 - 2 / 1680))


def test_an_override_moves_the_failure_and_its_loss(cluster, send, rita):
    send(cluster, worked_example() | xid("gpu-05", 195.2))
    failed = Attempt.objects.get(number=1)
    confirm(rita, failed)
    before = figures(cluster)

    override(rita, failed, OverrideInput("application", "bad_kernel"), "Our own kernel wedged it.")
    run_due_tasks()
    after = figures(cluster)

    assert (before.gpu_hours_lost.jobs_by_sub_domain, before.interruptions.infrastructure) == ({"hardware": 95}, 1)
    assert (after.gpu_hours_lost.jobs_by_sub_domain, after.interruptions.infrastructure) == ({"application": 95}, 0)
    assert (before.agreement, after.agreement) == (
        [ReviewAgreement("hardware", 1, 0)],
        [ReviewAgreement("hardware", 0, 1)],
    )


def test_without_an_inventory_allocated_hours_stand_in(cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2))

    found = figures(cluster)

    assert (found.mtbf.basis, found.mtbf.gpu_hours, found.availability) == ("allocated", 395, None)
    [size] = found.by_size
    assert (size.most_gpus, size.hours_to_failure, size.projected_hours_to_failure) == approx((128, 395 / 60, 395 / 60))


def test_figures_for_some_jobs_only(cluster, send):
    bobs = record(2, 600, 660, "NODE_FAIL", user="bob", gpus=8, on="gpu-20") | xid("gpu-20", 659)
    send(cluster, worked_example() | xid("gpu-05", 195.2) | bobs | fleet(4, (0, 5, 65)))

    for scope in ({"user": "bob"}, {"size": 8}, {"owners": JobOwners(("bob-lab",), ())}):
        for window in ((0, DAY), (1, DAY - 1)):
            found = figures(cluster, window, **scope)
            assert (found.failures, found.mtbf.gpu_hours, found.gpu_hours_lost.jobs) == (1, 8, 4)
            assert (found.availability, found.mttr.finished, found.causes[0].gpu_hours_lost) == (None, 0, 4)
    assert "lost_work" not in buckets(cluster, sub_domain="network")
    assert [(group.name, group.gpu_hours_lost) for group in metrics_query(cluster).groups("user")] == [
        ("ann", 95),
        ("bob", 4),
    ]


def test_another_window_of_a_query_has_the_figures_of_a_new_query(cluster, send):
    bobs = record(2, DAY + 600, DAY + 660, "NODE_FAIL", user="bob", gpus=8, on="gpu-20")
    send(cluster, worked_example() | xid("gpu-05", 195.2) | bobs | fleet(4, (0, 5, 65)))
    second_day = Interval(at(DAY).timestamp(), at(2 * DAY).timestamp())

    for scope, failures in (({}, (2, 1)), ({"user": "bob"}, (0, 1))):
        first_day = metrics_query(cluster, (0, DAY), **scope)
        first, second = first_day.figures(), first_day.during(second_day).figures()

        assert (first.failures, second.failures) == failures
        assert second == figures(cluster, (DAY, 2 * DAY), **scope)
        # A part of a window is cut from the rows of the whole. These parts end where a fault begins or ends.
        for part in ((0, 5), (5, 65), (65, DAY + 660), (DAY + 660, 2 * DAY), (DAY, 2 * DAY)):
            own = metrics_query(cluster, part, **scope)
            assert metrics_query(cluster, (0, 2 * DAY), **scope).during(own.window).figures() == own.figures()


def test_a_comparison_weighs_the_losses_and_checkpoints_that_the_figures_sum(cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2) | record(2, 600, 660, "NODE_FAIL", user="bob", gpus=8))

    # The second window is a part of a day, and cuts through the lost work.
    for window, measured in (((0, DAY), 95), ((0, 165), 30)):
        query = metrics_query(cluster, window)
        losses, lost = query.loss_sizes, query.headlines().gpu_hours_lost.jobs

        assert (sum(losses.totals) / 3.6e6, sum(losses.measured) / 3.6e6) == approx((lost, measured))
        assert query.checkpoint_hours() == approx([5])


def test_a_cause_has_one_row_when_only_some_of_its_incidents_are_failures(cluster):
    for is_failure, lost in ((True, 3), (False, 4), (False, 5)):
        Incident.objects.create(
            cluster=cluster, start=at(1), sub_domain="unattributed", is_failure=is_failure, gpu_hours_lost=lost
        )

    found = figures(cluster)

    assert (found.failures, found.episodes, found.unexplained) == (1, 1, 2)
    assert [(cause.incidents, cause.gpu_hours_lost) for cause in found.causes] == [(3, 12)]


def test_a_price_turns_losses_into_money(cluster, send):
    send(cluster, worked_example())
    cluster.gpu_hour_price = 2.0

    assert (figures(cluster).cost.jobs, figures(cluster).cost.capacity) == (190, None)


def test_a_dead_feed_does_not_look_like_a_good_week(cluster):
    now = timezone.now()
    feed = Feed.objects.create(cluster=cluster, name="login-1", kind="slurm", first_contact=now - timedelta(30))
    alive = FiguresQuery(cluster, last_days(7, UTC)).headlines().coverage

    feed.last_contact = feed.quiet_at = now - timedelta(4)
    feed.save()
    dead = FiguresQuery(cluster, last_days(7, UTC)).headlines().coverage

    assert (alive.jobs, alive.quiet_feeds) == (approx(1), [])
    assert "mtbf" not in alive.incomplete
    assert dead.jobs < 0.5
    assert {"mtbf", "goodput", "failures"} <= set(dead.incomplete)
    assert dead.quiet_feeds == ["login-1"]


def test_hours_still_to_come_are_not_time_up(cluster, send):
    send(cluster, fleet(1, (0, 0, 1)))
    start = datetime.now(UTC) - timedelta(hours=10)

    found = FiguresQuery(cluster, window_between(start.isoformat(), (start + timedelta(7)).isoformat(), UTC))

    assert found.headlines().mtbf.exposure_gpu_hours == approx(80, abs=0.1)


def test_the_loss_of_a_job_that_ran_for_days_is_clipped_like_any_other(cluster, send):
    # Its steps after the checkpoint are lost on the first day, and it hangs until the fifth.
    send(cluster, record(1, 0, 4 * DAY, "NODE_FAIL") | {"slurm-1.out": log(10, 180, saves=[120])})

    for window, hours in (((0, 150), 15), ((150, DAY), DAY - 150), ((2 * DAY, 5 * DAY), 2 * DAY)):
        found = figures(cluster, window)
        assert [cause.gpu_hours for cause in found.losses_by_cause] == [found.gpu_hours_lost.jobs] == [hours]
