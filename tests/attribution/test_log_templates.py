import subprocess
import sys

import pytest

from attribution.log_templates import MAX_TEMPLATE_LENGTH, LineKinds, template_of


@pytest.mark.parametrize(
    ("line", "template"),
    [
        ("3: [rank3]: shardd: lease 17 on /data/a lost", "shardd: lease <number> on <path> lost"),
        ("2026-03-02 11:58:00,123 loss is -1.5e-03 on rank12", "loss is <number> on rank<number>"),
        ("gpu-07: no answer from 10.0.3.7:29500 or node9.hall.example", "no answer from <address> or <name>"),
        ("(Worker pid=7, ip=10.0.0.1) GPU 0000:4c:00.0 read 0x7f3a", "GPU <address> read <address>"),
        ("Began on gpu-[01-04,09] at Mon Mar  2 11:58:00 UTC 2026", "Began on <name> at <time>"),
        ("cannot open s3://bucket/a-1.bin: commit 9f2c41d0 is gone.", "cannot open <path>: commit <id> is gone."),
        ("expected bfloat16 but conv2d got float32", "expected bfloat16 but conv2d got float32"),
        ("\x1b[31mKeyError: 'position_ids'\x1b[0m", "KeyError: 'position_ids'"),
        ("fatal: password=hunter2hunter2 refused", "fatal: password=[masked] refused"),
        ("", ""),
    ],
)
def test_a_template_keeps_only_the_constant_words(line, template):
    assert template_of(line) == template


def test_quotations_can_be_left_out():
    assert template_of("KeyError: 'position_ids'", keep_quotations=False) == "KeyError: '…'"


def test_a_long_line_is_cut_between_words():
    template = template_of("shard 17 " * 100_000)

    assert len(template) <= MAX_TEMPLATE_LENGTH
    assert set(template.split()) == {"shard", "<number>"}


def test_words_that_vary_among_lines_become_wildcards_in_any_order():
    templates = [f"loaded the split {name} from <path>" for name in ("train", "test")] + ["the save to <path> is done"]

    for kinds in (LineKinds(templates), LineKinds(reversed(templates))):
        assert kinds.kind_of("loaded the split extra from <path>") == "loaded the split <*> from <path>"
        assert kinds.kind_of("the save to <path> is done") == "the save to <path> is done"
        assert kinds.kind_of("the save to <path> is lost") is None


def test_a_template_is_made_without_loading_the_miner():
    code = "import sys, attribution.log_templates as t; t.template_of('a 1'); sys.exit('drain3' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
