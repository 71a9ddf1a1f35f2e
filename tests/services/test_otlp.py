"""OpenTelemetry's own SDK and exporters, against a real server."""

import os
import signal

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from tests.ingest.otlp.exports import OTLP, XID
from tests.services.site import alive_in_group, wait_for


def logged(resource, *lines):
    held, provider = InMemoryLogRecordExporter(), LoggerProvider(Resource.create(resource), shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(held))
    for line in lines:
        provider.get_logger("test").emit(body=line)
    return held.get_finished_logs()


def test_what_the_sdk_exports_outlives_a_killed_server_and_counts_once(embedded):
    site, server = embedded, embedded.serve()
    token = site.run("token", "create", "otel", "--role", "ingest", "--cluster", "alpha").stdout.strip()

    def export(exporter, name, data):
        address, headers = str(site.api.base_url.join(f"{OTLP}/v1/{name}")), {"Authorization": f"Bearer {token}"}
        sender = exporter(endpoint=address, headers=headers, compression=Compression.Gzip, timeout=60)
        assert sender.export(data).name == "SUCCESS"
        sender.shutdown()

    def listed(name):
        return site.api.get(f"/api/v1/{name}/").json()["results"]

    kernel = logged({"host.name": "gpu-01"}, XID)
    export(OTLPLogExporter, "logs", kernel)
    os.killpg(server.pid, signal.SIGKILL)
    wait_for(lambda: not alive_in_group(server))
    site.serve()
    wait_for(lambda: listed("incidents"))
    export(OTLPLogExporter, "logs", kernel)
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "KeyError: 'ids'"]
    export(OTLPLogExporter, "logs", logged({"host.name": "gpu-03", "slurm.job.id": "42"}, *lines))
    reader, resource = InMemoryMetricReader(), Resource.create({"host.name": "gpu-02", "gpu.number": "0"})
    provider = MeterProvider([reader], resource, shutdown_on_exit=False)
    errors = provider.get_meter("test").create_counter("gpu.dcgm.ecc_errors", "1")
    for count in (0, 1):
        errors.add(count, {"gpu.error.type": "dbe"})
        export(OTLPMetricExporter, "metrics", reader.get_metrics_data())

    wait_for(lambda: len(listed("incidents")) == 3)
    assert [one["diagnosis"]["nodes"] for one in listed("attempts")] == [["gpu-03"]]
    assert len(site.api.get("/api/v1/search/", params={"cluster": "alpha", "q": "fallen off"}).json()["results"]) == 1
    assert {(feed["name"], feed["state"]) for feed in listed("feeds")} == {("otlp-logs", "ok"), ("otlp-metrics", "ok")}
