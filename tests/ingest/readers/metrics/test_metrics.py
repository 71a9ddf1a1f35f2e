import json

import pytest

from attribution.topology import ComponentKind, TopologyComponent
from ingest.readers.metrics import series
from tests.ingest.readers.examples import CLUSTER_UUID, EXPOSITION, METRIC_CSV, range_query
from tests.ingest.readers.given import read, refusal, symptoms

XIDS = "DCGM_FI_DEV_XID_ERRORS"
SELECTOR = f'{XIDS}{{gpu="0",Hostname="gpu-02"}}'
FORMS = {
    "range query": range_query({"__name__": XIDS, "gpu": "0", "instance": "gpu-02:9400"}, 0, 79),
    "exposition": EXPOSITION,
    "dated scrapes": f"1772203460\n{SELECTOR} 0\n# Fri Feb 27 14:45:20 UTC 2026\n{SELECTOR} 79\n",
    "long table": METRIC_CSV,
    "data frame": METRIC_CSV.replace(",0,", ",0.0,"),
    "wide table": f"Time;Host;GPU;{XIDS.lower()}\n27.02.2026 14:44:20;gpu-02;0;0\n27.02.2026 14:45:20;gpu-02;0;79,0\n",
    "Grafana": f"Time\t{SELECTOR}\n1772203460000\t0\n1772203520000\t79\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_series_and_its_change(text):
    reading = read(text)

    assert [(one.name, one.node, one.labels["gpu"], one.samples) for one in reading.series] == [
        (XIDS, "gpu-02", "0", [(1772203460, 0), (1772203520, 79)])
    ]
    assert (symptoms(reading), reading.warnings) == (["xid.79"], ())


@pytest.mark.parametrize(
    ("delimiter", "written", "values"),
    [
        (";", ["612,5", "1.234"], [612.5, 1234]),
        (";", ["612.5", "1.234"], [612.5, 1.234]),
        (",", ['"1,234"', '"1,234.5"'], [1234, 1234.5]),
        (",", ["612 W", "n/a", "NaN"], [612]),
    ],
)
def test_the_other_values_show_what_a_comma_or_point_means(delimiter, written, values):
    rows = [("time", "DCGM FI DEV Power Usage"), *((str(1772203460 + at), cell) for at, cell in enumerate(written))]

    (power,) = read("".join(delimiter.join(row) + "\n" for row in rows)).series

    assert (power.name, [value for _, value in power.samples]) == ("DCGM_FI_DEV_POWER_USAGE", values)


def test_scrapes_of_node_exporter_are_timed_by_its_clock_and_placed_by_their_path():
    scrape = 'node_infiniband_link_downed_total{{device="mlx5_0",port="1"}} {}\nnode_time_seconds {}\n'

    reading = read(scrape.format(2, 1772203460) + scrape.format(3, 1772203520), "gpu-07/metrics.prom")

    assert [(found.symptom, found.node) for found in reading.scan.matches] == [("network.link_down", "gpu-07")]


def test_the_pod_of_the_exporter_is_not_taken_for_the_node():
    labels = {"__name__": XIDS, "Hostname": "dcgm-exporter-x7k2p", "instance": "10.0.0.2:9400"}

    assert read(range_query(labels, 0, 0)).series[0].node == "10.0.0.2"


def test_the_clique_label_puts_a_node_in_its_nvlink_domain():
    labels = {"__name__": XIDS, "node": "gpu-02", "label_nvidia_com_gpu_clique": f"{CLUSTER_UUID}.7"}

    assert read(range_query(labels, 0, 0)).components == (
        TopologyComponent(ComponentKind.BLOCK, f"{CLUSTER_UUID}.7", frozenset({"gpu-02"})),
    )


def test_one_scrape_with_no_time_says_why_it_shows_nothing():
    reading = read(f"{SELECTOR} 79\n")

    assert symptoms(reading) == []
    assert "have no time" in reading.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status": "error", "errorType": "timeout", "error": "too slow"}', "query failed: 'too slow'"),
        ('{"data": {"resultType": "matrix", "result": []}}', "it holds no samples"),
        (range_query({"gpu": "0"}, 1, 2), "functions such as rate() drop its name"),
        (f"node,metric,value\ngpu-02,{XIDS},79\n", "line 1: no time column"),
    ],
)
def test_an_export_with_nothing_to_use_is_refused_with_the_cause(text, message):
    assert message in refusal(text)


TWO_BY_TWO = [(gpu, 1772203460 + 30 * turn) for gpu in "01" for turn in range(2)]
FOUR_SAMPLES = {
    "exposition": f"# TYPE {XIDS} gauge\n\n" + "".join(f'{XIDS}{{gpu="{gpu}"}} 0 {t}\n' for gpu, t in TWO_BY_TWO),
    "long table": "time,gpu,metric,value\n" + "".join(f"{t},{gpu},{XIDS},0\n" for gpu, t in TWO_BY_TWO),
    "wide table": f"Export\ntime,{XIDS},DCGM_FI_DEV_GPU_TEMP\n1772203460,0,40\n1772203490,0,40\n",
    "query": json.dumps([{"metric": {"__name__": XIDS, "gpu": gpu}, "values": [[1, "0"], [2, "0"]]} for gpu in "01"]),
}


@pytest.mark.parametrize("form", FOUR_SAMPLES)
@pytest.mark.parametrize(("what", "count"), [("samples", 4), ("series", 2)])
def test_metrics_are_read_up_to_their_limits_and_no_further(monkeypatch, form, what, count):
    monkeypatch.setattr(series, f"MAX_{what.upper()}", count)
    assert [len(one.samples) for one in read(FOUR_SAMPLES[form]).series] == [2, 2]

    monkeypatch.setattr(series, f"MAX_{what.upper()}", count - 1)
    assert f"more than {count - 1} {what}" in refusal(FOUR_SAMPLES[form])


@pytest.mark.parametrize("gpu", ["3.0", "3.00E+00", "\uff13"])
def test_a_gpus_number_is_one_label_however_it_is_written(gpu):
    rows = [f"2026-02-27T14:4{n}:00,gpu-01,{cell},DCGM_FI_DEV_GPU_TEMP,60\n" for n, cell in enumerate(["3", gpu])]

    [series] = read("time,node,gpu,metric,value\n" + "".join(rows)).series

    assert (series.labels["gpu"], len(series.samples)) == ("3", 2)
