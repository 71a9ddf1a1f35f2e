import msgspec
import pytest

from attribution.ranks.picture import Collective, CollectiveState, Lane, LaneRole, Lateness, RankPicture, RankProblem
from ingest.models import Attempt, Diagnosis
from tests.attribution.ranks.recorders import as_json, flight_files
from tests.attribution.ranks.simulator import Training
from tests.webapp.charts.checks import check
from tests.webapp.pages.evidence import job_address, lost_gpu
from webapp.charts.comparisons import lateness_chart
from webapp.pages.rank_grid import rank_grid


def lane(ranks, count, nodes, part, text, cells, waits_in=None, waits_for=()):
    cells = tuple(CollectiveState(cell) for cell in cells.split(","))
    return Lane(
        ranks=ranks,
        count=count,
        nodes=nodes,
        part=LaneRole(part),
        text=text,
        cells=cells,
        waits_in=waits_in,
        waits_for=waits_for,
    )


def picture(word="gpu-002"):
    """Of 4,096 ranks, rank 17 never enters its tensor group's collective, and the data groups wait behind that."""
    return RankPicture(
        sources=("Flight Recorder",),
        summary=f"Rank 17 on {word} never entered all_gather 9.",
        world=4096,
        heard=4096,
        hang=RankProblem.NOT_ENTERED,
        slowdown=RankProblem.SLOW_COMPUTE,
        collectives=(
            Collective(group="TENSOR_MODEL_PARALLEL_GROUP 2", sequence=9, operation="all_gather"),
            Collective(group=f"DATA_PARALLEL_GROUP {word}", sequence=3, operation="all_reduce", alike=7),
        ),
        lanes=(
            lane("17", 1, word, "culprit", "never entered all_gather 9", "absent,absent"),
            lane("16,18-23", 7, word, "waiting", "wait in all_gather 9", "waiting,queued", 0, (0,)),
            lane(
                "0-15,24-4095", 4088, "gpu-[000-001,003-511]", "waiting", "wait in all_reduce 3", ",waiting", 1, (0, 1)
            ),
        ),
        lateness=tuple(
            Lateness(ranks=f"{at}-{at + 31}", rank=at + 17, node=word, seconds=0.002 if at else 0.4, slow=not at)
            for at in range(0, 4096, 32)
        ),
    )


def with_picture(drawn):
    diagnosis = Diagnosis.objects.last()
    diagnosis.body["rank_picture"] = msgspec.to_builtins(drawn)
    diagnosis.save()


def test_an_arrow_runs_up_the_column_in_which_a_lane_waits_to_each_lane_that_it_waits_for():
    columns = zip(*([square.wires for square in row.squares] for row in rank_grid(picture()).rows), strict=True)

    assert list(columns) == [("below from-below", "above", ""), ("below from-below", "above below from-below", "above")]


@pytest.mark.parametrize(("seconds", "expected"), [(0.4, "400 ms"), (2.5, "2.5 s")])
def test_lateness_names_the_slow_rank_in_a_fitting_unit(seconds, expected):
    bars = [Lateness(ranks=str(n), rank=n, node=None, seconds=seconds * (n == 2), slow=n == 2) for n in range(4)]

    chart = lateness_chart(bars, "hardware")

    assert [note["text"] for note in check(chart)["layout"]["annotations"]] == ["<b>2</b>"]
    assert chart.table.rows[0].cells[:3] == [2, expected, "Yes"]


def test_the_page_draws_thousands_of_ranks_in_a_few_rows_and_keeps_their_text_as_text(viewer, cluster, send):
    send(cluster, lost_gpu())
    with_picture(picture("<img src=x>"))

    response = viewer.get(job_address())

    assert "<img src=x" not in response.text
    assert response.text.count('<th scope="row"') == 3
    assert 'aria-label="Never joined"' in response.text
    assert "&lt;img src=x&gt;" in check(response.context["lateness"])["traces"][1]["hovertext"][0]


def test_uploaded_dumps_become_a_grid_with_the_culprit_on_top(viewer, cluster, send):
    job = Training()
    job.breaks(5, "shape", kinds="t")
    send(cluster, flight_files(job.run(), write=as_json))

    response = viewer.get(f"/jobs/{Attempt.objects.get().pk}/")
    culprit, *others = response.context["grid"].rows

    assert (culprit.lane.ranks, culprit.part) == ("5", "Holding up the others")
    assert any(square.sign == "≠" and "from-below" in square.wires for square in culprit.squares)
    assert sum(row.lane.count for row in others) == job.world - 1
    assert 'href="#ranks"' in response.text
