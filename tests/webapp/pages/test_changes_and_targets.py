import time_machine

from reliability.models import AuditEntry
from tests.reliability.figures.test_query import fleet
from tests.reliability.scenes import DAY, HOUR, at
from tests.webapp.charts.checks import check
from tests.webapp.people import signed_in

WEEK = "from=2026-03-09&to=2026-03-16"
TARGETS, JSON = "/api/v1/clusters/alpha/reliability-targets/", "application/json"


def remarks(page):
    return {tile.headline.key: tile.remarks for tile in page.context["tiles"] if tile.remarks}


def test_only_a_change_beyond_the_noise_is_coloured_and_a_part_week_meets_its_like(cluster, send, admin):
    early = [(node, node * 5 * HOUR, node * 5 * HOUR + HOUR + node) for node in range(1, 4)]
    late = [(node, 5 * DAY + node * HOUR, 5 * DAY + node * HOUR + 70) for node in range(4, 30)]
    now = [(node, start + 7 * DAY, end + 7 * DAY + 5) for node, start, end in [*early, (4, DAY, DAY + 50)]]
    send(cluster, fleet(40, (39, -DAY, 1 - DAY), *early, *late, *now, (39, 15 * DAY, 15 * DAY + 1)))

    with time_machine.travel(at(9 * DAY + 6 * HOUR)):
        viewer = signed_in("viewer")
        part = viewer.get(f"/reliability/?{WEEK}")
        compared = viewer.get(f"/api/v1/reliability/?{WEEK}&compare=previous").json()["comparison"]
    whole = remarks(admin.get(f"/reliability/?{WEEK}"))

    assert (compared["before"]["to"][:16], compared["before"]["failures"]) == ("2026-03-04T06:00", 3)
    assert remarks(part)["mtbf"] == [("Down 25% from 5,752, which may be due to chance", "")]
    assert "the same part of the one before: 2 Mar 00:00 to 4 Mar 2026 06:00" in part.text
    assert {key: remark.tone for key, [remark] in whole.items()} == {"mtbf": "good", "mttr": "", "availability": "good"}
    assert whole["mtbf"][0].text.startswith("Better: up ")


def test_targets_are_set_by_an_admin_and_shown_on_tiles_charts_and_reports(cluster, send, admin):
    send(
        cluster,
        fleet(
            4,
            (1, 7 * DAY - 1, 7 * DAY + 3 * HOUR - 1),
            (
                2,
                13 * DAY,
                14 * DAY - 1,
            ),
            (3, 15 * DAY, None),
        ),
    )
    address, typed = (
        f"/settings/reliability/{cluster.pk}/",
        {"goodput": "92.3", "mtbf_gpu_hours": "5000", "mttr_hours": "4"},
    )

    refused = admin.post(address, typed | {"goodput": "923"})
    saved, again = (admin.post(address, typed, follow=True).text for _ in range(2))
    page = admin.get(f"/reliability/?{WEEK}")
    report = admin.post("/api/v1/reports/", {"cluster": "alpha", "from": "2026-03-09", "to": "2026-03-16"}, JSON).json()
    admin.post(f"/api/v1/reports/{report['id']}/publish/")

    assert (refused.status_code, "at most 100%" in refused.text, 'value="923"' in refused.text) == (400, True, True)
    assert ('value="92.3"' in saved, "Nothing was changed" in again) == (True, True)
    assert admin.get(TARGETS).json() == {"goodput": 0.923, "mtbf_gpu_hours": 5000, "mttr_hours": 4}
    assert [remarks(page)[key][-1].text for key in ("goodput", "mtbf", "mttr")] == [
        "The target is at least 92.3%",
        "✓ Meets the target of at least 5,000 GPU-hours",
        "✗ Misses the target of at most 4 h",
    ]
    lines = [check(panel.chart)["traces"][-1] for panel in page.context["panels"] if "(MT" in panel.title]
    assert [line["y"] for line in lines] == [[5000, 5000], [4, 4]]
    assert "target" not in str(remarks(admin.get(f"/reliability/?{WEEK}&sub_domain=network")))

    assert [admin.put(TARGETS, {"mttr_hours": bad}, JSON).status_code for bad in (0, -1, "nan", "inf")] == [400] * 4
    assert signed_in("reviewer").put(TARGETS, {}, JSON).status_code == 403
    assert admin.put(TARGETS, {"goodput": 1}, JSON).json() == {"goodput": 1, "mtbf_gpu_hours": None, "mttr_hours": None}
    assert "Misses the target of at most 4 h" in admin.get(f"/reports/{report['id']}/").text
    assert AuditEntry.objects.filter(action="cluster.targets_changed").count() == 2
