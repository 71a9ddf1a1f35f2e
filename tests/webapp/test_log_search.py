"""Searching all logs, through the API and on its page."""

from urllib.parse import urlencode

import pytest

from ingest.log_index import lookup
from ingest.models import Attempt, Cluster, GpuLocation, Node, OutputRange, Stream
from reliability.review import overrides
from reliability.review.overrides import OverrideInput
from reliability.search import logs
from tests.ingest.log_index.searching import index_everything
from tests.ingest.log_index.test_index import read_by
from tests.webapp.pages.evidence import ROOT_LINE, XID, job_address, lost_gpu, record, sacct, traceback
from tests.webapp.people import person, signed_in, with_token

INIT = "gpu-0{0}:70{0}:9 [0] NCCL INFO comm 0x1 rank {0} nranks 8 cudaDev 0 busId 4c000 - Init COMPLETE\n"
THEIRS = "".join(map(INIT.format, (3, 4))) + "[rank4]: 2026-03-01 10:30:00 a gpu is hot\nthe gpu is idle\n"


@pytest.fixture
def story(cluster, send):
    theirs = record(7, user="u2", account="vision", day="2026-03-01", on="gpu-[03-04]")
    files = {"more.txt": sacct(theirs), "slurm-7.out": THEIRS + traceback("KeyError: '<b>labels</b>'")}
    send(cluster, lost_gpu() | files)


def pages(client, **asked):
    answers = [client.get("/api/v1/search/", asked).json()]
    while answers[-1]["next"]:
        answers.append(client.get(answers[-1]["next"]).json())
    return answers


def lines(client, **asked):
    return sorted((row["job"] or "", row["line"]) for page in pages(client, **asked) for row in page["results"])


def test_a_row_says_whose_line_it_is_and_where_and_when_it_was_written(story):
    api = with_token("viewer")

    (answer,) = pages(api, cluster="alpha", q="HAS FALLEN of")

    log, time = Stream.objects.get(path="syslog/messages").pk, "2026-03-02T11:48:10Z"
    place = {"attempt": None, "log": log, "line": ROOT_LINE, "time": time, "time_is_exact": True}
    text = {"file": "syslog/messages", "text": XID, "cut": False, "can_open": True}
    assert answer["results"] == [{"job": None, "node": "gpu-02", **place, **text}]
    assert (answer["first_seen"], answer["progress"], answer["jobs"]) == (place, 1, [])
    assert answer["nodes"] == [{"node": "gpu-02", "count": 1, "first_seen": time}]
    rows = pages(api, q="gpu is")[0]["results"]
    assert [(row["job"], row["node"], row["time"], row["time_is_exact"]) for row in rows] == [
        ("7", "gpu-04", "2026-03-01T10:30:00Z", True),
        ("7", None, "2026-03-01T10:00:00Z", False),
    ]


def test_a_search_is_narrowed_by_time_node_owner_and_verdict(story):
    api, hot, idle, xid = with_token("viewer"), ("7", 3), ("7", 4), ("", ROOT_LINE)
    overrides.override(person("reviewer"), Attempt.objects.get(job="7"), OverrideInput("storage", "disk_full"), "Full")
    expected = {
        "": [xid, hot, idle],
        "from=2026-03-02": [xid],
        "from=2026-03-01T10:30:01Z&to=2026-03-02T11:48:10Z": [idle],
        "to=2026-03-01T10:00:00Z": [],
        "node=GPU-02.example": [xid],
        "node=gpu-01": [],
        "node=gpu-03": [idle],
        "node=gpu-04": [hot, idle],
        "user=u1": [],
        **dict.fromkeys(("user=u2", "account=vision", "job=7", "sub_domain=storage", "cause=disk_full"), (hot, idle)),
        "sub_domain=application": [],
    }

    for filters, wanted in expected.items():
        assert lines(api, q="gpu ", **dict(pair.split("=") for pair in filters.split("&") if pair)) == list(wanted), (
            filters
        )


def test_pages_add_up_to_the_whole_and_say_how_far_they_are(story, monkeypatch):
    api = with_token("viewer")
    (whole,) = pages(api, q="ed session 4", limit=1000)
    paged, (counted,) = pages(api, q="ed session 4", limit=30), pages(api, q="ed session 4", limit=0)
    monkeypatch.setattr(logs, "SECONDS_PER_PAGE", -1)
    hurried = pages(api, q="watchdog")

    assert [row for page in paged for row in page["results"]] == whole["results"]
    assert paged[-1]["found"] == counted["found"] == len(whole["results"]) == 73
    assert (counted["results"], counted["nodes"], paged[-1]["first_seen"]) == ([], whole["nodes"], whole["first_seen"])
    assert [row["line"] for page in hurried for row in page["results"]] == list(range(1, 8))
    progress = [page["progress"] for page in hurried]
    assert (progress == sorted(progress), max(progress[:-1]) < 1, progress[-1]) == (True, True, 1)


def test_a_limited_viewer_finds_only_its_own_lines_and_reads_the_same_whatever_others_hold(story, cluster, monkeypatch):
    api = with_token("viewer", slurm_accounts=["speech"])
    index_everything(cluster)

    assert pages(api, q="labels") == pages(api, q="fallen") == pages(api, q="nowhere")
    assert {job for job, _ in lines(api, q="rank")} == {"4242"}
    assert lines(api, q="rank", user="u2") == lines(api, q="gpu", node="gpu-04") == []
    theirs, absent = (read_by(monkeypatch, lambda q=q: pages(api, q=q)) for q in ("labels", "nowhere"))
    assert theirs == absent


def test_in_a_log_that_teams_share_each_finds_the_lines_of_its_own_attempt(story):
    shared = OutputRange.objects.get(attempt__job="4242")
    OutputRange.objects.filter(pk=shared.pk).update(last_line=3)
    Attempt.objects.get(job="7").outputs.create(stream=shared.stream, first_line=5, last_line=6)

    assert lines(with_token("admin"), q="watchdog", user="u2") == [("7", 5), ("7", 6), ("7", 7)]
    (answer,) = pages(with_token("viewer", slurm_accounts=["speech"]), q="watchdog")
    assert [(row["line"], row["can_open"]) for row in answer["results"]] == [(1, False), (2, False), (3, False)]
    page = signed_in("viewer", slurm_users=["u2"]).get("/search/?q=watchdog").text
    assert ("2 lines contain" in page, "/logs/" in page, "4242" in page) == (True, False, False)


def test_bad_input_is_refused_by_name(story):
    api = with_token("viewer")
    refusals = {
        "": "required",
        "q=+": "Give the text",
        "q=a%0Ab": "one line",
        "q=a%00": "Null",
        "q=a&from=0001-01-01": "years",
        "q=a&cursor=7": "cursor",
        "q=a&sub_domain=luck": "sub_domain",
        "q=a&colour=red": "no such filter",
    }

    for query, words in refusals.items():
        answer = api.get(f"/api/v1/search/?{query}")
        assert (answer.status_code, words in answer.text) == (400, True), query
    assert api.get("/api/v1/search/?q=a&cluster=beta").status_code == 404
    assert lines(api, q="fallen", cluster=Cluster.objects.create(name="beta").name) == []
    assert "Enter a day" in signed_in("viewer").get("/search/?q=a&from=soon").text


def test_the_page_opens_hits_at_their_line_and_offers_the_records_that_the_text_names(story):
    viewer, limited, node = (
        signed_in("viewer"),
        signed_in("viewer", slurm_users=["u2"]),
        Node.objects.get(name="gpu-02"),
    )
    GpuLocation.objects.create(
        node=node, serial="1650924012345", first_seen="2026-03-01T00:00Z", last_seen="2026-03-01T00:00Z"
    )

    def page(text, client=viewer):
        return client.get(f"/search/?{urlencode({'q': text})}").text

    assert 'action="/search/"' in viewer.get("/jobs/").text
    assert f'?line={ROOT_LINE}"><code>' in page('"fallen off"')
    assert "<mark>&lt;b&gt;labels</mark>&lt;/b&gt;" in page("<B>labels")
    assert "No line contains this text" in page("nowhere")
    assert f'{job_address()}"><strong>Job 4242' in page("job 4242")
    assert "Node gpu-02" in page("GPU-02")
    assert "has held this GPU" in page("1650924012345")
    assert not any('id="records"' in page(text, limited) for text in ("4242", "gpu-02", "1650924012345"))


def test_a_page_with_plenty_of_lines_ends_early_but_never_inside_a_log(story, monkeypatch):
    api = with_token("viewer")
    (whole,) = pages(api, q="e", limit=1000)
    monkeypatch.setattr(logs, "SECONDS_WITH_PLENTY", -1)
    monkeypatch.setattr(lookup, "STREAMS_PER_BATCH", 1)
    assert len(pages(api, q="watchdog")) == 1
    monkeypatch.setattr(logs, "PLENTY_OF_HITS", 1)  # whichever log is read first
    early = pages(api, q="e", limit=1000)

    assert len(early) > 1
    assert [row for page in early for row in page["results"]] == whole["results"]
    logs_by_page = [log for page in early for log in {row["log"] for row in page["results"]}]
    assert len(logs_by_page) == len(set(logs_by_page))
