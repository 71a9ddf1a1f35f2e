import shutil

import pytest
from django.core.files.storage import default_storage
from django.db import connection, transaction

from ingest.models import Attempt, Node, Stream
from ingest.store.segments import read_all
from tests.ingest import replaying
from tests.webapp.pages.evidence import lost_gpu


@pytest.mark.parametrize("same_start", [True, False])
def test_an_import_is_copied_only_from_the_same_start(cluster, monkeypatch, same_start):
    replays, imports, send = replaying.Replays(), [], replaying.send
    monkeypatch.setattr(replaying, "send", lambda *given: imports.append(given) or send(*given))

    def outcome():
        upload = replays.send(cluster, lost_gpu())
        contents = [b"".join(read_all(one)) for one in Stream.objects.order_by("path")]
        return upload.status, Attempt.objects.get().summary, contents

    with transaction.atomic():
        first = outcome()
        transaction.set_rollback(True)
    shutil.rmtree(default_storage.location)
    if not same_start:
        Node.objects.create(cluster=cluster, name="another")

    assert outcome() == first
    assert len(imports) == (1 if same_start and connection.vendor == "sqlite" else 2)
