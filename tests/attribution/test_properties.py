"""What must never change a verdict."""

from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st

from attribution.extract.scanner import scan_text
from attribution.words import Source
from tests.attribution.job import OUTPUT, Job, built_in_rules, diagnose_files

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
        source, data = Source.JOB if name == OUTPUT else Source.SYSLOG, text.encode()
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


@few
@given(evidence(), st.randoms(use_true_random=True))
def test_harmless_lines_change_no_verdict(files, random):
    def padded(name, text):
        lines = []
        for line in text.splitlines():
            if name == OUTPUT:
                lines += random.choices(HARMLESS_OUTPUT, k=random.choice([0, 0, 1, 3, 40]))
            elif name.startswith("syslog/"):
                prefix = line.partition("kernel: ")[0] + "kernel: "
                lines += (prefix + one for one in random.choices(HARMLESS_SYSLOG, k=random.choice([0, 1, 40])))
            lines.append(line)
        # Pages of output below a completed job's last traceback are not harmless: they show that it went on.
        return "\n".join([*lines, *HARMLESS_OUTPUT * (name == OUTPUT), ""])

    assert verdict({name: padded(name, text) for name, text in files.items()}) == verdict(files)
