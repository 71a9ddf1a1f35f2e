"""What must never change a verdict."""

from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st

from attribution.enums import EvidenceSource
from attribution.extract.scanner import scan_text
from tests.attribution.job import OUTPUT, Job, built_in_rules, diagnose_files, steps, traceback

ERRORS = [
    "KeyError: 'labels'",
    "loaders.ShardGone: shard 7",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "RuntimeError: CUDA error: unspecified launch failure",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
    "OSError: [Errno 28] No space left on device",
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.12]:4711",
]
KERNEL_LINES = [
    "nfs: server filer2 not responding, still trying",
    "mlx5_core 0000:1a:00.0 ibp26s0: Link down",
    "Memory cgroup out of memory: Killed process 503 (python) total-vm:9000kB, anon-rss:8000kB",
    "EDAC MC1: 1 CE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0",
]
HARMLESS_OUTPUT = [
    "",
    "  distributed_timeout_minutes ..................... 10",
    "dataloader: slow read of /data/shard-00017.bin took 3.20s, timeout=600, errors=0",
    "gpu-1:500:900 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/IPC",
    "wandb: Syncing run failure-analysis-7",
    "train.py:12: FutureWarning: `torch.cuda.amp.autocast(args...)` is deprecated.",
    "验证集加载完成",
]
QUOTED_ERRORS = [
    'sample 3 prompt: "How do I mend RuntimeError: CUDA error: uncorrectable ECC error encountered?"',
    "+ trap 'echo CUDA out of memory or Segmentation fault' ERR",
    "  retry_on_errors ........ ['No space left on device', 'NCCL error']",
    '{"question": "Why?", "answer": "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***"}',
    "response: OSError: [Errno 122] Disk quota exceeded",
]
AT_EXIT = [
    "Exception ignored in: <function Pool.__del__ at 0x7f>\n"
    + traceback("OSError: [Errno 5] Input/output error", '"/lib/multiprocessing/pool.py", line 271, in __del__'),
    traceback("OSError: [Errno 28] No space left on device", '"/lib/util.py", line 300, in _run_finalizers'),
]
ENDINGS = [
    "",
    "Done",
    "Training finished",
    "job.sh: line 9: 4711 Segmentation fault      (core dumped) python train.py",
    "slurmstepd: error: *** JOB 4242 ON gpu-1 CANCELLED AT 2026-03-02T11:00:00 DUE TO TIME LIMIT ***",
    "srun: error: gpu-1: task 0: Exited with exit code 1",
]
HARMLESS_SYSLOG = ['audit: type=1400 apparmor="STATUS"', "perf: interrupt took too long (2510 > 2500)"]

nodes = st.sampled_from(["gpu-1", "gpu-2", "gpu-3", "gpu-4", "gpu-9"])
ranks = st.integers(0, 7)
minutes = st.sampled_from([-30, 5, 12.2, 12.5, 13, 22, 40])
few = settings(max_examples=40)


@st.composite
def evidence(draw):
    job = Job().on("gpu-[1-4]").trains(until=12)
    for rank, error in draw(st.lists(st.tuples(ranks, st.sampled_from(ERRORS)), max_size=3)):
        job.prints(rank=rank, error=error)
    job.times_out(draw(st.lists(ranks, unique=True)), at=22)
    faults = st.tuples(minutes, nodes, st.sampled_from([31, 48, 79, 119, 149]) | st.sampled_from(KERNEL_LINES))
    for minute, node, fault in sorted(draw(st.lists(faults, max_size=4)), key=lambda fault: fault[0]):
        job.syslog(node, at=minute, **{"xid" if isinstance(fault, int) else "text": fault})
    return job.ends(draw(st.sampled_from(["FAILED", "FAILED", "CANCELLED", "TIMEOUT", "COMPLETED"])), at=23).files()


@st.composite
def bare_output(draw):
    """No record, no times and no ranks, so that only the order of the lines can tell."""
    errors = st.lists(
        st.sampled_from([*map(traceback, ERRORS), "cp: cannot create 'x': Disk quota exceeded"]), max_size=2
    )
    parts = [steps(1, draw(st.sampled_from([0, 20]))), *draw(errors), steps(21, draw(st.sampled_from([0, 40, 200])))]
    return {OUTPUT: "\n".join(["starting", *parts, *draw(errors), draw(st.sampled_from(ENDINGS)), ""])}


def verdict(files):
    (one,) = diagnose_files(files)
    return (
        one.outcome,
        one.sub_domain,
        one.cause,
        one.confidence,
        one.nodes,
        one.ranks,
        one.component,
        one.suspect_nodes,
        one.recovery,
    )


@few
@given(evidence(), st.randoms(use_true_random=False))
def test_the_order_of_the_files_changes_nothing(files, random):
    shuffled = dict(random.sample(list(files.items()), len(files)))

    assert diagnose_files(shuffled) == diagnose_files(files)


@few
@given(evidence(), st.integers(20, 3000))
def test_where_the_blocks_are_cut_changes_nothing(files, size):
    for name, text in files.items():
        source, data = EvidenceSource.JOB if name == OUTPUT else EvidenceSource.SYSLOG, text.encode()
        whole = scan_text(BytesIO(data), source, built_in_rules())

        assert scan_text(BytesIO(data), source, built_in_rules(), block_size=size) == whole


@few
@given(evidence())
def test_crlf_line_ends_change_nothing(files):
    assert diagnose_files({name: text.replace("\n", "\r\n") for name, text in files.items()}) == diagnose_files(files)


@few
@given(evidence(), st.randoms(use_true_random=True))
def test_colour_codes_change_nothing(files, random):
    def coloured(text):
        return "".join(
            random.choice(["\x1b[31m", "\x1b[0m", "\x1b[1;38;5;208m"]) * (random.random() < 0.05) + c for c in text
        )

    assert diagnose_files({name: coloured(text) for name, text in files.items()}) == diagnose_files(files)


@settings(max_examples=120)
@given(evidence() | bare_output(), st.randoms(use_true_random=True))
def test_any_number_of_harmless_lines_anywhere_changes_no_verdict(files, random):
    def harmless_output():
        count = random.choices([0, 1, 3, 40, 2000], weights=[100, 40, 40, 19, 1])[0]
        at_exit = random.choices(AT_EXIT, k=random.choice([0, 0, 0, 1, 2]))
        return [*random.choices(HARMLESS_OUTPUT + QUOTED_ERRORS, k=count), *at_exit]

    def padded(name, text):
        lines = []
        for line in text.splitlines():
            lines.append(line)
            if name == OUTPUT:
                lines += harmless_output()
            elif name.startswith("syslog/"):
                prefix = line.partition("kernel: ")[0] + "kernel: "
                lines += (prefix + one for one in random.choices(HARMLESS_SYSLOG, k=random.choice([0, 1, 40])))
        return "\n".join([*lines, ""])

    assert verdict({name: padded(name, text) for name, text in files.items()}) == verdict(files)
