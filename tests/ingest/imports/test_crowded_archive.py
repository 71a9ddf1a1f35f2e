from ingest.readers import compression
from tests.ingest.readers.test_files import tar_of
from tests.ingest.sending import send


def test_an_uploaded_tar_of_too_many_files_is_refused_before_most_are_imported(cluster, monkeypatch):
    monkeypatch.setattr(compression, "COUNT_AHEAD_AFTER_MEMBERS", 1)
    monkeypatch.setattr(compression, "MAX_MEMBERS", 5)

    upload = send(cluster, {"logs.tar": tar_of({f"slurm-{job}.out": b"step 1\n" for job in range(1, 7)})})

    reasons = dict(upload.files.values_list("path", "reason"))
    assert reasons.keys() == {"logs.tar", "logs.tar/slurm-1.out"}
    assert "more than 5 files" in reasons["logs.tar"]
