from django.db import connection

from ingest import postgresql
from ingest.bulk import insert_rows
from ingest.models import Node
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks


def test_work_leaves_postgresql_knowing_the_size_of_a_table_that_has_grown(transactional_db, cluster, monkeypatch):
    monkeypatch.setattr(postgresql, "_next_check", 0.0)
    insert_rows(Node, ["cluster", "name", "rack"], ((cluster.pk, f"n{n}", "r" * 1000) for n in range(3000)))
    enqueue("ingest.tasks.diagnose_jobs", cluster.pk, [1])

    run_due_tasks()

    assert not cluster.outbox.exists()
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT reltuples FROM pg_class WHERE relname = 'ingest_node'")
            assert cursor.fetchone() == (3000,)
        assert "ingest_node" not in postgresql.analyse_grown_tables()
