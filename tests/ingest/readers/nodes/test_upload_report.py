from tests.ingest.readers.examples import EVENTS, INVENTORY_CSV


def test_an_upload_says_which_nodes_each_file_is_about_and_makes_up_no_job(cluster, send):
    upload = send(cluster, {"events.txt": EVENTS, "nodes.csv": INVENTORY_CSV})

    assert list(upload.files.values_list("result", "kind", "format", "attached_to")) == [
        ("new", "node states", "sacctmgr show event", "nodes gpu-[01-02]"),
        ("new", "node inventory", "node table", "nodes gpu-[01-03]"),
    ]
    assert not upload.jobs.model.objects.exists()
