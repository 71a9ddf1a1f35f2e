import re

import jsonschema
import pytest
from django.core.management import call_command
from django.db import OperationalError

from ingest.models import Attempt, Stream
from reliability.models import Ticket
from tests.webapp.pages.evidence import lost_gpu
from tests.webapp.people import bearing, with_token


@pytest.fixture
def schema(admin):
    return admin.get("/api/v1/schema/").json()


def test_the_schema_is_valid_openapi_and_is_made_without_guessing(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", file=tmp_path / "schema.yaml")

    assert "/api/v1/clusters/{name}/uploads/" in (tmp_path / "schema.yaml").read_text()


def test_the_served_schema_is_made_once_and_still_needs_a_token(admin, client, schema, monkeypatch):
    monkeypatch.delattr("drf_spectacular.generators.SchemaGenerator.parse")

    assert admin.get("/api/v1/schema/").json() == schema
    assert client.get("/api/v1/schema/").status_code == 401


def test_every_answer_to_a_get_fits_the_schema(send, cluster, admin, schema):
    upload = send(cluster, lost_gpu())
    ids = {"uploads": upload, "attempts": Attempt.objects.get(), "logs": Stream.objects.first()}
    ids["incidents"] = ids["attempts"].verdict.incident
    cluster.sources.create(kind="loki", url="http://127.0.0.1:1")
    Ticket.objects.create(cluster=cluster, incident=ids["incidents"])
    fitted = 0

    for path, calls in schema["paths"].items():
        resource = path.split("/")[3]
        content = calls.get("get", {}).get("responses", {}).get("200", {}).get("content", {})
        if "application/json" in content and (resource in ids or "{id}" not in path):
            address = path.format(name="alpha", kind="loki", id=resource in ids and ids[resource].pk)
            needed = {"symptom": "xid.79"} if re.search("/rules/.", path) else {}
            needed |= {"nodes": 1} if path.endswith("/placement/") else {}
            answer = admin.get(address, {"q": "rank"} if resource == "search" else needed)
            jsonschema.validate(answer.json(), content["application/json"]["schema"] | schema)
            fitted += 1

    assert fitted >= 9


def test_a_collectors_log_and_report_do_not_take_the_place_of_the_stored_ones(schema):
    components = schema["components"]["schemas"]

    assert "pruned_at" in components["Log"]["properties"]
    assert "published_at" in components["Report"]["properties"]


def test_no_call_is_open_and_an_ingest_token_reads_nothing_but_uploads(client, cluster, schema):
    calls = [(verb, re.sub(r"\{\w+\}", "1", path)) for path, verbs in schema["paths"].items() for verb in verbs]
    collector = with_token("ingest", cluster)

    for stranger in (client, bearing("ff_unknown")):
        assert {stranger.generic(*call).status_code for call in calls} == {401}
    assert {path.split("/")[3] for verb, path in calls if collector.generic(verb, path).status_code != 403} == {
        "uploads"
    }


def test_an_address_without_its_last_slash_is_told_so(admin):
    answer = admin.post("/api/v1/clusters/alpha/uploads")

    assert (answer.status_code, "end with a slash" in answer.json()["detail"]) == (404, True)


def test_health_needs_no_token_and_follows_the_database(client, db, monkeypatch):
    def down():
        raise OperationalError

    assert client.get("/healthz").status_code == 200
    monkeypatch.setattr("webapp.api.monitoring.backlog", down)
    assert client.get("/healthz").status_code == 503
