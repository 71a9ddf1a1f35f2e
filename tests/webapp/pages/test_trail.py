import pytest

from attribution.diagnosis import Citation
from attribution.hostlist import fold_hosts, fold_numbers
from webapp.pages.trail import speakers_of


def said(nodes="", ranks=""):
    words = dict.fromkeys(["symptom", "title", "rule", "reason", "file", "text"], "")
    return Citation(role="symptom", line=1, nodes=nodes, ranks=ranks, **words)


@pytest.mark.parametrize(
    ("citations", "brief"),
    [
        ([said()], ""),
        ([said("gpu-01", "0")], "gpu-01 · rank 0"),
        ([said("gpu-[01-02]", "0-6"), said("gpu-03", "7,9")], "gpu-[01-03] · ranks 0-7,9"),
        ([said("odd[name")], "odd[name"),
    ],
)
def test_a_few_speakers_are_named(citations, brief):
    assert speakers_of(citations).brief == brief


def test_a_scattered_storm_is_counted_and_keeps_its_lists():
    nodes, ranks = fold_hosts(f"gpu-{number:04}" for number in range(0, 4000, 2)), fold_numbers(range(0, 16000, 2))

    speakers = speakers_of([said(nodes, ranks)])

    assert (speakers.brief, speakers.is_abridged) == ("2,000 nodes · 8,000 ranks", True)
    assert (speakers.nodes, speakers.ranks) == (nodes, ranks)
