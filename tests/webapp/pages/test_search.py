"""A search reads only the newest texts, and says so."""

import pytest

from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import DAY, IMPORT_ERROR, attempt, incident_of, job, killed
from tests.webapp.pages.test_csv_export import rows_of
from tests.webapp.pages.test_job_list import listed
from tests.webapp.people import person, signed_in, with_token


@pytest.fixture(autouse=True)
def one_old_and_one_new(cluster, send, monkeypatch):
    send(cluster, killed("71_3", 120, name="tune-old", user="ulla"))
    send(cluster, job(82, 2 * DAY, "gpu-02", user="bob", account="vision", name="tune-new", error=IMPORT_ERROR))
    monkeypatch.setattr("reliability.search.lists.JobSearch.max_texts", 1)
    monkeypatch.setattr("reliability.search.lists.IncidentSearch.max_texts", 1)


def incidents(client, query):
    return [each.primary_attempt.job for each in client.get(f"/incidents/?order=newest&{query}").context["page"].items]


@pytest.mark.parametrize("found", [listed, incidents])
def test_ids_owners_and_nodes_are_found_at_any_age_and_other_words_when_asked(viewer, found):
    expected = {
        **{f"q={word}": ["71_3"] for word in ("71", "71_3", "ulla", "speech", "gpu-01")},
        "q=tune": ["82"],
        "q=tune&user=ulla": ["71_3"],
        "q=tune+ULLA": ["71_3"],
        "q=tune&thorough=true": ["82", "71_3"],
    }

    assert {query: found(viewer, query) for query in expected} == expected


@pytest.mark.parametrize("page", ["/jobs/", "/incidents/"])
def test_a_page_says_what_it_left_unread_and_its_download_leaves_nothing(viewer, page):
    assert "thorough=true" in viewer.get(f"{page}?q=nowhere").text
    assert "Search all texts" not in viewer.get(f"{page}?q=tune&user=ulla").text
    assert len(rows_of(viewer.get(f"{page}?q=tune&format=csv"))) == 2


@pytest.mark.parametrize(("call", "time"), [("incidents", "start"), ("attempts", "end")])
def test_the_api_says_from_when_it_read_texts(call, time):
    viewer, queries = with_token("viewer"), ("q=tune", "q=tune&thorough=true")
    quick, thorough = (viewer.get(f"/api/v1/{call}/?{query}").json() for query in queries)

    assert (len(quick["results"]), quick["texts_from"]) == (1, quick["results"][0][time])
    assert (len(thorough["results"]), thorough["texts_from"]) == (2, None)


@pytest.mark.parametrize("found", [listed, incidents])
def test_an_overrides_words_are_found_at_any_age(viewer, found):
    override(person("reviewer"), attempt("71_3"), OverrideInput("network"), "A kinked cable")

    assert found(viewer, "q=kinked") == ["71_3"]


def test_a_name_of_more_rows_than_can_be_listed_still_narrows(viewer, monkeypatch):
    monkeypatch.setattr("reliability.search.lists.MAX_LISTED_IDS", 0)

    for found in (listed, incidents):
        assert [found(viewer, f"q={text}") for text in ("Speech+gpu-01+tune", "speech+gpu-02")] == [["71_3"], []]


def test_an_owner_sees_an_incident_once_a_record_says_whose_job_it_was(cluster, send):
    record, output = job(93, 3 * DAY, "gpu-03", user="eve", account="audio", error="KeyError: 'labels'").items()
    audio = signed_in("viewer", slurm_accounts=["audio"])

    send(cluster, dict([output]))
    assert audio.get(f"/incidents/{incident_of(93).pk}/").status_code == 404
    send(cluster, dict([record]))
    assert audio.get(f"/incidents/{incident_of(93).pk}/").status_code == 200
