from ingest.collectors.kubernetes import logs
from ingest.collectors.kubernetes.api import KubernetesError
from tests.ingest.collectors.kubernetes.pretend import at, ended, running

FIRST, SECOND = "ml/a/main.0.log", "ml/a/main.1.log"


def test_a_long_log_comes_in_pages_with_no_line_lost_or_repeated(k8s, monkeypatch):
    monkeypatch.setattr(logs, "PAGE_BYTES", 500)
    lines = [(at(number / 4), f"line {number}") for number in range(100)]
    k8s.pod("a", running(0))
    for count in (30, 30, 100):
        k8s.logs["a", False] = lines[:count]
        k8s.look(30)

    assert k8s.lines(FIRST) == [text for _, text in lines]
    assert (k8s.cycle.watching, any(k8s.gaps.values())) == (["ml/train"], False)


def test_a_log_goes_on_after_the_kubelet_has_rotated_it_and_the_gap_stays_on_record(k8s):
    k8s.pod("a", running(0))
    for line in [(at(1.1), "old file"), (at(1.2), "new file")]:
        k8s.logs["a", False] = [line]
        k8s.look(10)
    k8s.look(20)

    assert k8s.lines(FIRST) == ["old file", "new file"]
    assert k8s.gaps[FIRST].startswith("Lines after 2026-03-02 12:00:01 UTC may be missing")


def test_a_log_that_was_rotated_before_it_was_first_read_is_a_gap(k8s):
    k8s.pod("a", running(0))
    k8s.logs["a", False] = [(at(3500), "step 9000")]
    k8s.look(3600)

    assert k8s.gaps[FIRST].startswith("Lines after 2026-03-02 12:00:00 UTC may be missing")


def test_a_second_with_more_than_a_page_is_passed_over(k8s, monkeypatch):
    monkeypatch.setattr(logs, "PAGE_BYTES", 200)
    k8s.pod("a", running(0))
    k8s.logs["a", False] = [*((at(1 + number / 100), "storm") for number in range(50)), (at(2.5), "after")]
    k8s.look(10)

    assert k8s.lines(FIRST)[-1] == "after"
    assert k8s.gaps == {FIRST: "It printed too much in one second, and some lines are missing."}


def test_a_log_whose_first_line_is_passed_over_still_gets_its_heading(k8s, monkeypatch):
    monkeypatch.setattr(logs, "PAGE_BYTES", 200)
    k8s.pod("a", running(0))
    k8s.logs["a", False] = [(at(1), "x" * 300), (at(2.5), "after")]
    k8s.look(10)

    assert (k8s.sent[FIRST][:18], k8s.lines(FIRST)) == (b"#firstfault-output", ["after"])


def test_the_previous_containers_end_is_read_even_if_the_next_one_was_read_first(k8s):
    k8s.pod("a", running(0))
    k8s.logs["a", False] = [(at(1), "begins")]
    k8s.look(10)
    k8s.logs = {("a", True): [(at(1), "begins"), (at(12), "dies")], ("a", False): [(at(19), "again")]}
    k8s.look(20)
    k8s.pod("a", running(18), last=ended(0, 12), restarts=1)
    k8s.look(30)

    assert (k8s.lines(FIRST)[-1], k8s.lines(SECOND)) == ("dies", ["again"])
    assert not any(k8s.gaps.values())


def test_a_log_that_may_not_be_read_is_a_gap_until_it_can_be(k8s):
    k8s.pod("a", ended(0, 5))
    k8s.logs["a", False], k8s.refusal = [(at(1), "text")], KubernetesError("Forbidden.", 403)
    k8s.look(10)
    assert k8s.gaps == {FIRST: "Forbidden."}

    k8s.refusal = None
    k8s.look(20)
    assert (k8s.gaps, k8s.lines(FIRST)) == ({FIRST: ""}, ["text"])


def test_a_new_pod_of_the_same_name_does_not_lend_its_log_to_the_old_one(k8s):
    k8s.pod("a", running(0))
    k8s.look(10)
    k8s.pod("a", running(15), taken=15)
    k8s.logs["a", False] = [(at(16), "new")]
    k8s.look(20)

    assert [piece.log.start for piece in k8s.cycle.batch.pieces] == [at(15)]
    assert [gap.start for gap in k8s.cycle.batch.gaps] == [at(0)]
