import pytest

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from ingest.readers.ownership import JobIndex, owner_of, provisional_job

RECORDS = [
    AttemptRecord("3"),
    AttemptRecord("4242"),
    AttemptRecord("15_1", raw_id="17"),
    AttemptRecord("20+0"),
    AttemptRecord("50", output_paths=("/home/a/tune/train.log",)),
    AttemptRecord("51", output_paths=("/home/a/eval/train.log",)),
]


def mentioning(*jobs):
    return Scan(EvidenceSource.JOB, job_ids=list(jobs))


@pytest.mark.parametrize(
    ("name", "mentioned", "owner"),
    [
        ("slurm-4242.out", ["3"], "4242"),
        ("slurm-99.out", ["3"], None),
        ("slurm-15_1.out", ["17"], "15_1"),
        ("slurm-20.out", [], "20+0"),
        ("4242_0_log.err", [], "4242"),
        ("pretrain-4242.err.gz", [], "4242"),
        ("runs/4242/rank3.log", [], "4242"),
        ("rank3.log", [], None),
        ("job.log", ["17"], "15_1"),
        ("tune/train.log", [], "50"),
        ("train.log", [], None),
        ("tune/train.log", ["99"], None),
    ],
)
def test_output_belongs_to_the_job_that_its_name_its_text_or_a_record_shows(name, mentioned, owner):
    assert owner_of(name, mentioning(*mentioned), JobIndex(RECORDS)) == owner


@pytest.mark.parametrize(
    ("name", "job"),
    [("slurm-7.out", "7"), ("train.out", "train"), ("train.err", "train"), ("20260227.log", "20260227")],
)
def test_output_with_no_record_is_filed_under_its_id_or_its_name(name, job):
    assert provisional_job(name, mentioning()) == job
