"""Steps and checkpoints, from the lines of each framework. Times are seconds after noon."""

from datetime import UTC, datetime, timedelta
from io import BytesIO

from pytest import approx  # noqa: PT013

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.extract.scanner import scan_text
from attribution.ruleset import load_rules
from attribution.scope.clocks import OutputClock, clock_for
from reliability.metrics.progress import merge_progress
from reliability.metrics.segments import segments_in

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
ATTEMPT = AttemptRecord("1", start=NOON, end=NOON + timedelta(hours=9))


def t(seconds, form="%Y-%m-%d %H:%M:%S"):
    return f"{NOON + timedelta(seconds=seconds):{form}}"


def segments(*files, rules=None, stopped=None):
    scans = [
        scan_text(BytesIO("\n".join([*lines, ""]).encode()), EvidenceSource.JOB, rules or load_rules())
        for lines in files
    ]
    points = [OutputClock(clock_for(ATTEMPT, (), UTC), scan, ATTEMPT).points for scan in scans]
    return segments_in(merge_progress(points), stopped and NOON.timestamp() + stopped)


def outline(*files, **options):
    """The one segment's begin, end and step of resumption, and each save's step, begin, end and durability."""
    [segment], noon = segments(*files, **options), NOON.timestamp()
    saves = [(save.step, round(save.begin - noon), round(save.end - noon), save.durable) for save in segment.saves]
    return round(segment.begin - noon), round(segment.end - noon), segment.resumed and segment.resumed[0], saves


def megatron(first, last, begin, every=1):
    """A step takes ten seconds."""
    line = " [{}] iteration {}/ 900 | consumed samples: 8 | elapsed time per iteration (ms): 10000.0 | lm loss: 2.5 |"
    return [line.format(t(begin + 10 * (step - first + every)), step) for step in range(first, last + 1, every)]


def test_megatrons_asynchronous_save_costs_its_blocking_part_and_counts_once_durable():
    lines = [
        *megatron(1, 10, 100),
        f"[{t(200)}] saving checkpoint at iteration 10 to /c in torch_dist format",
        f"[{t(204)}] scheduled an async checkpoint save at iteration 10 to /c",
        *megatron(11, 15, 204),
        f"[{t(254)}] successfully saved checkpoint from iteration 10 to /c",
        *megatron(16, 20, 254),
        f"[{t(304)}] saving checkpoint at iteration 20 to /c in torch_dist format",
        f"[{t(308)}] scheduled an async checkpoint save at iteration 20 to /c",
        *megatron(21, 22, 308),
    ]

    assert outline(lines) == (100, 328, 0, [(10, 200, 204, True), (20, 304, 308, False)])


def test_a_save_with_no_times_took_as_long_as_the_next_step_was_late():
    saves = ["saving checkpoint at iteration 30 to /c", "  successfully saved checkpoint at iteration 30 to /c"]
    before, after = megatron(10, 30, 100, every=10), megatron(40, 60, 445, every=10)

    assert outline([*before, *saves, *after]) == (100, 745, 0, [(30, 400, 445, True)])
    assert outline(saves, [*before, *after]) == outline([*before, *saves, *after])  # each rank in a file of its own


def test_a_job_that_dies_while_saving_has_no_checkpoint():
    [segment] = segments([*megatron(1, 10, 100), f"[{t(200)}] saving checkpoint at iteration 10 to /c"])

    assert segment.safe_until == segment.begin


def test_megatron_without_times_on_its_steps():
    steps = [f" iteration {n}/ 900 | consumed samples: 8 | elapsed time per iteration (s): 10.0 |" for n in (5, 10, 15)]

    assert outline([f"[before the start of training step] datetime: {t(100)}", *steps]) == (100, 250, 0, [])


def test_nemo_has_times_only_on_its_saves():
    def steps(numbers):
        line = (
            "Training epoch 0, iteration {}/7 | global_step: {} | reduced_train_loss: 1.2 | train_step_timing in s: 10"
        )
        return [line.format(step % 8, step) for step in numbers]

    lines = [
        *steps(range(10)),
        f"[NeMo I {t(213)} nemo_logging:393] Global Checkpoint Save : Rank: 0 : Iteration: 9 : Start time: 1.1s : "
        "Save duration: 13.000s",
        f"[NeMo I {t(213)} nemo_logging:393] Scheduled async checkpoint save for /c/step=9.ckpt",
        *steps(range(10, 12)),
        f"[NeMo I {t(233)} nemo_logging:393] Successfully saved checkpoint from iteration 9 to /c/step=9.ckpt",
        f"[NeMo I {t(233)} log:3] Async checkpoint save for step 10 (/c/step=9.ckpt) finalized successfully.",
        *steps(range(12, 20)),
    ]

    assert outline(lines) == (100, 313, 0, [(9, 200, 213, True)])


def test_torchtitan_prints_on_every_rank_and_never_confirms_what_it_staged():
    def say(seconds, text):
        return [f"[rank{rank}]:[titan] {t(seconds)},000 - root - INFO - {text}" for rank in (0, 1)]

    def steps(first, last, begin):
        return [x for n in range(first, last + 1) for x in say(begin + 10 * (n - first + 1), f"step: {n}  loss:  2.9")]

    lines = [
        *say(100, "Training starts at step 51."),
        *steps(51, 60, 100),
        *say(202, "Finished staging the checkpoint in 2.00 seconds."),
        *steps(61, 70, 202),
        *say(305, "Finished staging the checkpoint in 3.00 seconds."),
        *steps(71, 72, 305),
        *say(400, "validate step: 72  loss:  2.9"),
    ]

    assert outline(lines) == (100, 325, 50, [(60, 200, 202, True), (70, 302, 305, False)])


def test_hugging_face_has_only_a_bar_and_the_start_of_a_save():
    def bar(step, seconds, total=900):
        return f"\r  7%|#  | {step}/{total} [{timedelta(seconds=seconds)}<9:12:48, 10.00s/it]"

    loss = "{'loss': 0.69, 'learning_rate': 1e-05, 'epoch': 0.02}"
    lines = [
        f"[INFO|trainer.py:2243] {t(100)},000 >> ***** Running training *****",
        f"[INFO|trainer.py:2270] {t(100)},000 >>   Continuing training from global step 200",
        *(bar(200 + count, 10 * count) + loss for count in range(100, 400, 100)),
        bar(3, 1, total=50),
        bar(600, 4000) + f"[INFO|trainer.py:2868] {t(4100)},000 >> Saving model checkpoint to out/checkpoint-600",
        bar(700, 5030) + loss,
        bar(800, 6030) + loss,
    ]

    assert outline(lines) == (100, 6130, 200, [(600, 4100, 4130, True)])


def test_lightnings_bar_starts_again_with_each_epoch():
    def epoch(number, last):
        return [
            f"Epoch {number}: 9%| | {n}/30 [0{n // 6}:{n % 6}0<04:00, 10.0s/it, loss=2]" for n in range(1, last + 1)
        ]

    lines = [
        "Restored all states from the checkpoint at /c/epoch=1-step=60.ckpt",
        *epoch(2, 30),
        "Epoch 2, global step 90: 'val_loss' reached 0.4 (best 0.4), saving model to '/c/step=90.ckpt' as top 1",
        *epoch(3, 12),
    ]

    assert outline(lines, stopped=520) == (100, 520, 60, [(90, 400, 400, True)])


def test_deepspeed():
    def step(number, seconds):
        return f"[{t(seconds)},000] [INFO] [logging.py:96:log_dist] [Rank 0] step={number}, skipped=0, lr=[5e-06]"

    lines = [
        f"[{t(90)},000] [INFO] [Torch] Loaded checkpoint from /c/global_step20/m.pt.",
        step(30, 200),
        step(40, 300),
        f"[{t(300)},000] [INFO] [Rank 0] [Torch] Checkpoint global_step40 is about to be saved!",
        f"[{t(320)},000] [INFO] [torch_checkpoint_engine.py:33:commit] [Torch] Checkpoint global_step40 is ready now!",
        step(50, 420),
    ]

    assert outline(lines) == (100, 420, 20, [(40, 300, 320, True)])


def test_maxtext():
    def say(seconds, text):
        return f"I{t(seconds, '%m%d %H:%M:%S')}.000000 1383 metric_logger.py:226] {text}"

    def steps(first, last, begin):
        text = "completed step: {}, seconds: 10.0, total_weights: 157, loss: 12.98"
        return [say(begin + 10 * (n - first + 1), text.format(n)) for n in range(first, last + 1)]

    lines = [
        say(60, "restoring from this run's directory step 10"),
        *steps(11, 20, 100),
        say(206, "Started an asynchronous checkpoint save for step 20"),
        *steps(21, 24, 206),
        say(246, "Finished asynchronous save (blocking + background) in 46.00 seconds to /c/20"),
        *steps(25, 26, 246),
    ]

    assert outline(lines) == (100, 266, 10, [(20, 200, 206, True)])


def test_a_sites_own_rules(tmp_path):
    rule = "[[rule]]\nid = '{0}'\npattern = '{1}'\nemits = 'progress.{0}'\nmatches = ['x']\nignores = ['y']\n"
    patterns = {"step": r"tick (?P<step>\d+)", "saved": r"stored in (?P<seconds>[\d.]*)"}
    (tmp_path / "ours.toml").write_text("".join(rule.format(*one) for one in patterns.items()))
    lines = [f"{t(110)} tick 1", f"{t(120)} tick 2", f"{t(127)} stored in 7.0", f"{t(137)} tick 3"]

    assert outline(lines, rules=load_rules(tmp_path)) == (100, 137, 0, [(2, 120, 127, True)])


def test_steps_that_go_back_to_a_save_are_a_restart_though_no_line_says_so():
    saved = f"[{t(205)}] successfully saved checkpoint from iteration 10 to /c"

    first, second = segments([*megatron(1, 10, 100), saved, *megatron(11, 18, 205), *megatron(11, 30, 900)])

    assert (first.reached, second.resumed, second.begin - NOON.timestamp()) == (18, (10, 10), 900)


def test_a_counter_that_starts_again_each_epoch_is_no_restart():
    lines = [f"{t(100 + 10 * count)} batch {count % 20 + 1} loss 2.5" for count in range(1, 70)]

    assert outline(lines) == (100, 790, None, [])


def test_thinned_steps_lose_nothing():
    [segment] = segments(megatron(1, 3000, 100))

    assert (segment.end - segment.begin, segment.reached) == (30000, 3000)
    assert segment.time_of((1777, 1777)) - segment.begin == approx(17770)
