"""The stand-in for Slurm does what 22.05.8 was seen to do."""

from ingest.collectors.commands import CommandError
from ingest.collectors.loop import Collector
from ingest.collectors.slurm.accounting import SEPARATOR
from ingest.collectors.slurm.comments import CommentWriter
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import IMPORT_ERROR, at, attempt, job, killed
from tests.webapp.people import person


class Slurm:
    def __init__(self, wire):
        self.wire, self.jobs, self.writes, self.refuses = wire, {}, 0, False

    def has(self, job, start=60, Comment="", AdminComment=""):
        self.jobs[job] = {"start": int(at(start).timestamp()), "AdminComment": AdminComment, "Comment": Comment}

    def collect(self):
        writer = CommentWriter(self.run)
        self.wire.run(Collector("slurm", lambda cycle: None, write_comments=writer))
        return writer

    def run(self, arguments, variables):
        if arguments[0] == "sacct":
            mark = variables["SLURM_TIME_FORMAT"].removeprefix("%s")
            rows = (
                [job, *[f"{one['start']}{mark}"] * 3, one["AdminComment"], one["Comment"]]
                for job, one in self.jobs.items()
            )
            return "".join(SEPARATOR.join(row) + "\n" for row in rows)
        if self.refuses:
            raise CommandError("sacctmgr failed with status 1: Access/permission denied")
        field, _, text = arguments[-1].partition("=")
        self.jobs[arguments[-3].removeprefix("jobid=")][field] = text.lower().replace("'", "`").replace('"', "`")
        self.writes += 1
        return ""


def test_a_verdict_goes_where_nobody_has_written_and_follows_a_correction(alpha, wire):
    slurm, note = Slurm(wire), 'My "Own"\nnote'
    alpha.gets(
        120,
        killed(1, 120) | job("2_1", 120, "gpu-02", error=IMPORT_ERROR) | job(3, 120, "gpu-03") | job(4, 120, "gpu-04"),
    )
    slurm.has("1"), slurm.has("2_1", Comment=note), slurm.has("3", Comment=note, AdminComment="Kept")
    slurm.has("4", start=121)  # it has been requeued

    slurm.collect(), slurm.collect()

    assert slurm.jobs["1"]["Comment"].startswith("firstfault: the problem is in the cluster (hardware: ")
    assert slurm.jobs["1"]["Comment"].endswith(" on gpu-01)")
    assert slurm.jobs["2_1"]["AdminComment"].startswith("firstfault: the problem is in the job (application: ")
    assert (slurm.writes, slurm.jobs["2_1"]["Comment"]) == (2, note)
    assert attempt(1).audit.get().action == "owners.commented"

    override(person("reviewer"), attempt(1), OverrideInput("network", 'A "bad" | cable'), "Seen")
    slurm.collect()
    assert "(network: a bad cable" in slurm.jobs["1"]["Comment"]
    assert (slurm.writes, slurm.jobs["1"]["AdminComment"]) == (3, "")


def test_a_refusal_is_reported_and_the_comment_is_written_later(alpha, wire):
    slurm = Slurm(wire)
    alpha.gets(120, job(1, 120))
    slurm.has("1")

    slurm.refuses = True
    assert "permission denied" in slurm.collect().errors[0]
    slurm.refuses = False
    assert (slurm.collect().errors, slurm.writes) == ([], 1)
