import gzip

import pytest

from ingest import log_search
from ingest.models import Stream
from tests.webapp.pages.evidence import ROOT_LINE, XID, lost_gpu, syslog, timeouts, traceback


@pytest.fixture
def log(viewer, cluster, send):
    """log(path, query) opens an imported file."""
    send(cluster, lost_gpu())
    return lambda path, query="": viewer.get(f"/logs/{Stream.objects.get(path=path).pk}/?{query}")


def numbers(response):
    return [row.line.number for row in response.context["rows"]]


def test_a_line_opens_among_its_neighbours(log):
    response = log("syslog/messages", f"line={ROOT_LINE}")

    assert numbers(response) == list(range(ROOT_LINE - 100, ROOT_LINE + 200))
    assert f'<li id="L{ROOT_LINE}" class="event" aria-current="true">' in response.text


def test_a_line_past_the_end_opens_the_end_and_says_so(log):
    response = log("syslog/messages", f"line={10**30}")

    assert numbers(response)[-1] == 850
    assert "This file ends at line 850" in response.text


@pytest.mark.parametrize("query", ["line=0", "line=abc", "start=-4", "rank=x", "q=%00"])
def test_a_bad_address_is_explained_above_the_start_of_the_file(log, query):
    response = log("slurm-4242.out", query)

    assert 'role="alert"' in response.text
    assert numbers(response)[0] == 1


def test_next_and_previous_lead_to_the_nearest_event(log):
    assert log("syslog/messages").context["events"].next == ROOT_LINE
    assert log("syslog/messages", "line=800").context["events"].previous == ROOT_LINE


def test_a_storm_of_interleaved_errors_is_passed_in_one_step(log, cluster, send):
    lost_peer = "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting.\n"
    storm = "".join(f"{line}[rank{rank}]: {lost_peer}" for rank, line in enumerate(timeouts().splitlines(True)))
    send(cluster, {"slurm-7.out": storm + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"})

    assert [log("slurm-7.out", f"line={line}").context["events"].next for line in (1, 2)] == [2, 15]


def test_search_ignores_case_and_marks_the_match(log):
    response = log("syslog/messages", "q=FALLEN+OFF")

    assert [row.line.text for row in response.context["rows"]] == [XID]
    assert "<mark>fallen off</mark>" in response.text


def test_a_search_goes_on_where_it_stopped(log):
    seen, start = [], 1
    while start:
        response = log("syslog/messages", f"q=session&start={start}")
        seen += numbers(response)
        start = response.context["found"].resume_at

    assert seen == [number for number in range(1, 851) if number != ROOT_LINE]


def test_a_search_that_runs_out_of_time_asks_for_the_next_stretch(log, monkeypatch):
    monkeypatch.setattr(log_search, "SECONDS_PER_REQUEST", -1)

    # Every line holds a "k", so each is looked at, and none is of that node.
    assert 'hx-get="?q=rank&amp;node=k&amp;start=2"' in log("slurm-4242.out", "q=rank&node=k").text


def test_lines_filter_by_rank_and_by_node(log):
    assert numbers(log("slurm-4242.out", "rank=0")) == [1]
    assert numbers(log("syslog/messages", "node=gpu-02")) == [ROOT_LINE]


def test_a_nodes_lines_include_those_of_its_ranks(log, cluster, send):
    placed = "".join(
        f"gpu-0{rank + 1}:9:9 [0] NCCL INFO comm 0x1 rank {rank} nranks 2 cudaDev 0 busId 4c000 - Init COMPLETE\n"
        for rank in range(2)
    )
    send(cluster, {"slurm-7.out": placed + "[rank0]: loss 2\n[rank1]: loss 3\n" + traceback("KeyError: 1", rank=0)})

    assert numbers(log("slurm-7.out", "node=gpu-02")) == [2, 4]


def test_a_very_long_line_is_cut_and_the_next_keeps_its_number(log, cluster, send):
    send(cluster, {"slurm-7.out": "x " * 500_000 + "\n" + traceback("KeyError: 1")})

    response = log("slurm-7.out")

    assert [row.line.cut for row in response.context["rows"]] == [True, False, False, False, False]
    assert len(response.text) < 30_000


def test_a_compressed_log_downloads_unpacked_under_a_fitting_name(viewer, cluster, send):
    send(cluster, {"var/log/messages.gz": gzip.compress(syslog().encode())})

    response = viewer.get(f"/logs/{Stream.objects.get().pk}/download/")

    assert response["Content-Disposition"] == 'attachment; filename="messages"'
    assert response.getvalue().decode() == syslog()


def test_a_log_saved_on_windows_reads_like_a_clean_one(log, cluster, send):
    text = traceback("KeyError: 'größe'")
    send(cluster, {"slurm-7.out": text.replace("\n", "\r\n").encode("utf-16")})

    assert [row.line.text for row in log("slurm-7.out").context["rows"]] == text.splitlines()
    assert numbers(log("slurm-7.out", "q=größe")) == [4]
