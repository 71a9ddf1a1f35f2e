"""Training jobs as Megatron-LM logs them, a step a minute. Times are minutes after 2 March 2026, 00:00."""

from collections import defaultdict

from reliability.figures.query import FiguresQuery
from reliability.figures.scope import FiguresScope
from reliability.metrics.intervals import Interval
from tests.reliability.scenes import DAY, at
from tests.webapp.pages.evidence import HEADER

WEEK = (0, 7 * DAY)
GPUS = 60  # so that a minute is a GPU-hour


def stamp(minute):
    return f"{at(minute):%Y-%m-%d %H:%M:%S}"


def record(id, start, end, state="COMPLETED", submit=None, name="pretrain", user="ann", gpus=GPUS, on="gpu-[01-08]"):
    times = [start if submit is None else submit, start, end]
    when = "|".join("Unknown" if time is None else stamp(time).replace(" ", "T") for time in times)
    row = f"{id}|{name}|{user}|{user}-lab|{state}|{int(state == 'FAILED')}:0|{when}|{on}|gres/gpu={gpus}"
    return {f"sacct-{id}-{start}-{state[:4]}.txt": f"{HEADER}\n{row}\n"}


def log(begin, last, resumed=0, saves=(), save_minutes=5, done=False):
    """Steps up to `last`, from minute `begin`."""
    lines = [f"  successfully loaded checkpoint from /c [ t 1/1, p 1/1 ] at iteration {resumed}"] if resumed else []
    lines.append(f"[before the start of training step] datetime: {stamp(begin)}")
    now = begin
    for step in range(resumed + 1, last + 1):
        now += 1
        lines.append(f" [{stamp(now)}] iteration {step}/ 300 | elapsed time per iteration (ms): 60000.0 | lm loss: 2 |")
        if step in saves:
            lines.append(f"  [{stamp(now)}] saving checkpoint at iteration {step} to /c in torch_dist format")
            now += save_minutes
            lines.append(f"  [{stamp(now)}] successfully saved checkpoint from iteration {step} to /c")
    lines += [f"[after training is done] datetime: {stamp(now)}"] if done else []
    return "\n".join(lines) + "\n"


def together(*uploads):
    """Output under one name is appended, as a requeued job's is."""
    files = defaultdict(str)
    for upload in uploads:
        for path, text in upload.items():
            files[path] += text
    return dict(files)


def first_attempt(id=1, state="NODE_FAIL", **fields):
    """Training from 00:10, a checkpoint from 02:10 to 02:15, the last step at 03:15, killed at 03:25."""
    return record(id, 0, 205, state, **fields) | {f"slurm-{id}.out": log(10, 180, saves=[120])}


def second_attempt(id=1, submit=205, start=220, resumed=120, **fields):
    """Ten minutes of start-up, then training to the end."""
    output = log(start + 10, 300, resumed, done=True)
    return record(id, start, start + 310 - resumed, submit=submit, **fields) | {f"slurm-{id}.out": output}


def worked_example(**fields):
    return together(first_attempt(**fields), second_attempt(**fields))


def metrics_query(cluster, window=WEEK, **scope):
    return FiguresQuery(cluster, Interval(*(at(minute).timestamp() for minute in window)), FiguresScope(**scope))


def figures(cluster, window=WEEK, **scope):
    return metrics_query(cluster, window, **scope).figures()


def buckets(cluster, window=WEEK, **scope):
    hours = metrics_query(cluster, window, **scope).headlines().goodput.gpu_hours
    return {bucket: round(amount, 3) for bucket, amount in hours.items() if amount}
