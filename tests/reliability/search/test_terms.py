import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliability.search.terms import MAX_TERMS, read_terms


@pytest.mark.parametrize(
    ("typed", "job"),
    [
        *((text, "481796") for text in ("481796", " #481796 ", "job 481796", "Job: #481796,", "JobId=481796")),
        *((text, "481796") for text in ('"job 481796"', "\u201c481796\u201d", "`481796`", "(481796)", "481796\u200b")),
        *((text, "481796") for text in ("Submitted batch job 481796", "SLURM_JOB_ID=481796", "481796.batch")),
        *((text, "481796") for text in ("slurm-481796.out", "SLURM-481796.OUT.gz", "/home/a/slurm-481796.out:120")),
        *((text, "481796") for text in ("llama_3_481796.err", "/runs/481796/stdout.log", "481796.0", "t-481796.log")),
        *((text, "15_3") for text in ("15_3", "#15_3", "job 15_3", "slurm-15_3.out", "15_[1-4]", "15_2, 15_3")),
    ],
)
def test_a_job_is_read_however_it_is_written(typed, job):
    [term] = read_terms(typed)

    assert job in term.jobs


@pytest.mark.parametrize(
    "typed",
    [
        *("GPU-07", "gpu-07.eu.example.com", "root@gpu-07:", "gpu-07:29500", "node gpu-07", "NodeList=gpu-[05-09]"),
        *("gpu-07-ib0", "syslog/gpu-07.log", "gpu-01 gpu-07", "gpu-01,gpu-07", "(gpu-[05-09]),", "gpu\u201107"),
    ],
)
def test_a_node_is_read_however_it_is_written(typed):
    [term] = read_terms(typed)

    assert "gpu-07" in term.hosts


@pytest.mark.parametrize("typed", ["Xid 48", "xid48", "XID: 48", "(Xid 48);", "xid.48", "Xid (PCI:0000:4c:00): 48,"])
def test_a_number_belongs_to_its_label(typed):
    [term] = read_terms(typed)
    holds = term.finder()

    assert (term.jobs, term.incidents) == ((), ())
    assert all(map(holds, ["a memory error (Xid 48);", "XID errors: 48", "NVRM: Xid (PCI:0000:01:00): 48, pid=1"]))
    assert not any(map(holds, ["Xid 79 in job 48", "Xid 148", "Xid 480", "SXid 48"]))


@pytest.mark.parametrize(
    ("typed", "fitting", "other"),
    [
        ('"out of memory"', "GPU_OUT_OF_MEMORY", "memory ran out of"),
        ("ÜBERHITZT", "Knoten überhitzt", "uberhitzt"),
        ("48", "step 48.", "job 481796"),
        ("%", "100%", "100"),
        ("user=Ann(1001)", "ann", "user"),
        ("hunter2", "the hunter2 run", "password=hunter2hunter2"),
        ("mask", "attention_mask", "token=unmaskable99"),
    ],
)
def test_what_a_term_finds_in_text(typed, fitting, other):
    [term] = read_terms(typed)

    assert (term.finder()(fitting), term.finder()(other)) == (True, False)


@given(st.lists(st.sampled_from([*"\"'`#[]()/.,:-_+@\\ 019a\0\u0663\u00b2", "job ", "xid", "slurm-"])).map("".join))
def test_any_text_can_be_read(typed):
    terms = read_terms(typed)

    assert bool(terms) == bool(typed.strip())
    assert len(terms) <= MAX_TERMS
    assert not any(term.finder()("") for term in terms)
