from datetime import UTC, datetime
from math import isnan

from ingest.models import Cluster, Node
from reliability.figures.columns import columns_of


def test_times_come_to_the_microsecond_and_null_as_nan(cluster):
    times = [datetime(2026, 3, 2, 11, 30, 59, micro, UTC) for micro in (0, 1, 999_999)]
    times.append(datetime(1969, 7, 20, 20, 17, 40, 250_000, UTC))
    for number, time in enumerate(times):
        cluster.nodes.create(name=f"gpu-{number}", gpus=number, state_at=time)

    gpus, seen, retired = columns_of(Node.objects.all(), "gpus", "state_at", "retired_at")

    assert dict(zip(gpus, seen, strict=True)) == {number: time.timestamp() for number, time in enumerate(times)}
    assert list(map(isnan, retired)) == [True] * 4


def test_fractions_keep_every_digit(cluster):
    Cluster.objects.update(gpu_hour_price=0.1 + 0.2)

    assert columns_of(Cluster.objects.all(), "gpu_hour_price")[0].tolist() == [0.1 + 0.2]


def test_no_rows_give_empty_columns(db):
    for nodes in (Node.objects.all(), Node.objects.none()):
        assert [len(column) for column in columns_of(nodes, "pk", "state_at")] == [0, 0]
