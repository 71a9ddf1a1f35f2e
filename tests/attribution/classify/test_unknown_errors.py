"""Errors that no rule knows are read by their words."""

import pytest

from tests.attribution.job import diagnose_output, traceback


@pytest.mark.parametrize(
    ("error", "sub_domain"),
    [
        ("wires.SendError: NIC mlx5_1 is down", "network"),
        ("RuntimeError: the InfiniBand port stopped responding", "network"),
        ("shards.ReadError: the Lustre mount went away", "storage"),
        ("RuntimeError: GPU 3 is overheating", "hardware"),
    ],
)
def test_a_failed_component_is_blamed_with_low_confidence_and_no_suspect(job, error, sub_domain):
    diagnosis = job.on("gpu-[1-2]").trains(until=59).prints(rank=2, error=error).diagnose()

    assert (diagnosis.sub_domain, diagnosis.confidence) == (sub_domain, "low")
    assert (diagnosis.nodes, diagnosis.suspect_nodes) == (("gpu-2",), ())


@pytest.mark.parametrize(
    "error",
    [
        "ValueError: network 'resnet18' is not available",
        "KeyError: 'NIC is down'",
        "ValueError: the adapter has no weights for this layer",
        "AssertionError: the switch layer failed to route every token",
        "RuntimeError: the link to the data set is broken",
    ],
)
def test_the_same_words_about_a_programs_own_things_stay_the_applications(error):
    assert diagnose_output(traceback(error)).sub_domain == "application"
