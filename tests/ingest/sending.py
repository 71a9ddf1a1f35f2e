from io import BytesIO

from ingest.outbox.beat import enqueue_periodic
from ingest.outbox.inline import run_due_tasks
from ingest.uploads import IncomingFile, accept_upload
from webapp.celery import SCHEDULE


def queue(cluster, files):
    contents = {path: content.encode() if isinstance(content, str) else content for path, content in files.items()}
    return accept_upload(cluster, [IncomingFile(path, BytesIO(content)) for path, content in contents.items()])


def send(cluster, files):
    upload = queue(cluster, files)
    run_due_tasks()
    upload.refresh_from_db()
    return upload


def run_periodic_tasks(seconds=60):
    """Those that beat starts at least this often, after whatever else is due."""
    run_due_tasks()
    for task in (task for task, interval in SCHEDULE.items() if interval <= seconds):
        enqueue_periodic(task)
    run_due_tasks()
