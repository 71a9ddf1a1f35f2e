import errno
import gzip
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from django.test import Client
from django.urls import resolve
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from ingest.models import Cluster, Delivery, Feed, MetricSeries
from ingest.outbox.inline import run_due_tasks
from ingest.store.free_space import LowDiskError
from tests.ingest.otlp.exports import JSON, NODE, OTLP, PROTOBUF, XID, encoded, logs, metric, metrics, record
from tests.ingest.otlp.sending import post, stored
from tests.webapp.people import signed_in, with_token

LOGS = f"{OTLP}/v1/logs"
LINE = logs(NODE, record("eth0: link is up"))


def message_of(answer):
    return answer.json()["message"] if answer["Content-Type"] == JSON else Status.FromString(answer.content).message


@pytest.mark.parametrize(("encoding", "empty"), [(JSON, b"{}"), (PROTOBUF, b"")])
def test_success_is_an_empty_message_in_the_requests_encoding(sender, export, encoding, empty):
    answers = [
        export(LINE, encoding, packed=True, run=False),
        sender.post(LOGS, empty, encoding, CONTENT_TYPE=encoding),
    ]

    assert {(one.status_code, one["Content-Type"], one.content) for one in answers} == {(200, encoding, empty)}
    assert Delivery.objects.count() == 1


def test_json_may_have_hex_ids_unknown_fields_and_plain_numbers(export):
    ids = {"traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "eee19b7ec3c1b174"}
    sent = record("up") | ids | {"severityNumber": 17, "future": {"a": 1}, "timeUnixNano": 1772449190123456789}

    assert export(logs(NODE, sent) | {"future": 1}).json() == {}
    assert stored() == {"hosts/gpu-01/syslog-2026-03-02.log": ["2026-03-02T10:59:50.123456+00:00 gpu-01 log: up"]}


@pytest.mark.parametrize(
    ("encoding", "broken"), [(PROTOBUF, b"\xff\xfe"), (JSON, b"\xff\xfe"), (JSON, rb"\udcff\uD83D")]
)
def test_text_that_is_not_unicode_costs_no_line_and_no_sample(sender, encoding, broken):
    texts = ["before", "caf~~ \N{SNOWMAN} \N{GRINNING FACE} C:\\ud800", "after"]
    lines = logs(NODE | {"~~": ["~~"]}, *(record(text, at) | {"severityText": "~~"} for at, text in enumerate(texts)))
    samples = metrics(NODE, metric("DCGM_FI_DEV_GPU_TEMP", {0: 61.0}, {"gpu": "0", "modelName": "~~"}))

    for signal, sent in (("logs", lines), ("logs", lines), ("metrics", samples)):
        answer = sender.post(f"{OTLP}/v1/{signal}", encoded(sent, encoding).replace(b"~~", broken), encoding)
        assert (answer.status_code, answer.content) in ((200, b""), (200, b"{}"))
    run_due_tasks()

    kept = [line.partition(" log: ")[2] for line in stored()["hosts/gpu-01/syslog-2026-03-02.log"]]
    assert kept == [text.replace("~", "\N{REPLACEMENT CHARACTER}") for text in texts]
    assert MetricSeries.objects.get().name == "DCGM_FI_DEV_GPU_TEMP"


def test_a_partial_success_counts_what_was_left_out_and_keeps_the_rest(export):
    sent = logs({}, record("up", attributes=NODE), record("lost"), record("lost"))

    in_json = export(sent).json()["partialSuccess"]
    in_protobuf = ExportLogsServiceResponse.FromString(export(sent, PROTOBUF).content).partial_success

    assert (in_json["rejectedLogRecords"], in_protobuf.rejected_log_records) == ("2", 2)
    assert "host.name" in in_json["errorMessage"]
    assert [len(lines) for lines in stored().values()] == [1]
    page = signed_in("viewer").get("/feeds/?cluster=alpha").text
    assert all(words in page for words in ("otlp-logs", "OpenTelemetry", "No node is named"))


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        (PROTOBUF, b"\x0a\xff"),
        (JSON, b'{"resourceLogs": ['),
        (JSON, b"[]"),
        (JSON, b'{"resourceLogs": [7]}'),
        (JSON, b'{"resourceLogs": [{"scopeLogs": [{"logRecords": [{"timeUnixNano": "noon"}]}]}]}'),
        (JSON, b"[" * 100_000),
    ],
    ids=range(6),
)
def test_a_damaged_body_gets_a_400_with_a_status_and_shows_on_the_feed(sender, encoding, body):
    answer = sender.post(LOGS, body, encoding)

    assert (answer.status_code, answer["Content-Type"]) == (400, encoding)
    assert "is not an ExportLogsServiceRequest" in message_of(answer)
    assert Feed.objects.get().state == "failing"


def test_a_body_is_limited_as_it_is_inflated(sender):
    answer = sender.post(LOGS, gzip.compress(bytes(21 * 2**20), 1), PROTOBUF, headers={"content-encoding": "gzip"})

    assert (answer.status_code, "20 MiB" in message_of(answer)) == (413, True)


def test_too_many_records_and_another_media_type_are_refused(sender, export):
    assert export(logs(NODE, *[{}] * 100_001)).status_code == 413
    assert sender.post(LOGS, XID, "text/plain").status_code == 415


def test_only_this_clusters_token_is_taken(cluster):
    other = post(with_token("ingest", Cluster.objects.create(name="beta")), LINE, PROTOBUF)
    nobody = post(Client(), LINE, PROTOBUF)

    assert (other.status_code, nobody.status_code) == (403, 401)
    assert "another cluster" in message_of(other)
    assert not Feed.objects.exists()


def test_a_sender_is_told_to_wait_while_the_workers_are_behind(export, monkeypatch):
    monkeypatch.setattr("ingest.otlp.intake.MAX_WAITING_DELIVERIES", 1)
    export(LINE, run=False)
    following = logs(NODE, record("eth0: link is down", 1))

    refused = export(following, run=False)
    run_due_tasks()

    assert (refused.status_code, refused["Retry-After"], export(following).status_code) == (429, "5", 200)
    assert [len(lines) for lines in stored().values()] == [2]


def test_a_full_disk_gets_an_answer_that_senders_retry(export, monkeypatch):
    def refuse(size):
        raise LowDiskError(errno.ENOSPC, "The disk is nearly full")

    monkeypatch.setattr("webapp.api.otlp.require_room", refuse)
    answer = export(LINE)

    assert (answer.status_code, answer["Retry-After"], message_of(answer)) == (503, "5", "The disk is nearly full.")


def test_the_example_configuration_sends_to_these_calls_and_defines_what_it_uses():
    settings = yaml.safe_load((Path(__file__).parents[3] / "deploy/opentelemetry/collector.yaml").read_text())

    for signal, pipeline in settings["service"]["pipelines"].items():
        assert all(name in settings[part] for part, names in pipeline.items() for name in names)
        address = urlsplit(settings["exporters"]["otlphttp"]["endpoint"]).path
        assert resolve(f"{address}/v1/{signal}").func.view_class.__name__ == f"Otlp{signal.title()}View"
