import gzip

from ingest.models import Stream
from ingest.outbox.inline import run_due_tasks
from ingest.store.segments import read_all
from tests.ingest.otlp.exports import JSON, OTLP, encoded


def post(client, document, encoding=JSON, *, packed=False, run=True):
    body, signal = encoded(document, encoding), "logs" if "resourceLogs" in document else "metrics"
    headers = {"content-encoding": "gzip"} if packed else {}
    answer = client.post(f"{OTLP}/v1/{signal}", gzip.compress(body) if packed else body, encoding, headers=headers)
    if run:
        run_due_tasks()
    return answer


def stored():
    return {stream.path: b"".join(read_all(stream)).decode().splitlines() for stream in Stream.objects.all()}
