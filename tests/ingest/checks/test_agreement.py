import os
from pathlib import Path

import pytest

from ingest.checks.agreement import compare_gpus, gpu_results
from ingest.checks.results import Checked
from ingest.checks.tools import CheckPlan, check_node, with_comparison
from reliability.drains.exclusions import excluded_nodes
from reliability.models import NodeFault
from tests.ingest.checks.stand_ins import computed

LETTERS = {"passed": ".", "failed": "X", "unclear": "?", "not_run": "-"}
# The lowest bit of one product, in one round of three.
BIT_FLIP = """
import runpy, sys, torch
matmul, calls = torch.matmul, []
def faulty(*matrices):
    calls.append(product := matmul(*matrices))
    if len(calls) == 24:
        product.view(torch.uint8)[5, 0] ^= 1
    return product
torch.matmul = faulty
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def judged(text):
    return "".join(LETTERS[one.status] for one in compare_gpus(gpu_results(text.splitlines())))


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ("a", "-"),
        ("a a", ".."),
        ("a b", "??"),
        ("a ab", "??"),
        ("ab", "?"),
        ("b a a", "X.."),
        ("a a ab", "..X"),
        ("a b c", "???"),
        ("a a b c", "????"),
        ("a a a b c", "...XX"),
        ("a a a b b", "...??"),
        ("ab ab ab c", "????"),
    ],
)
def test_a_gpu_is_named_only_if_it_stands_alone_against_a_steady_majority(results, expected):
    assert judged(computed("gpu-01", *results.split())) == expected


def test_unlike_gpus_are_not_compared_and_none_votes_twice():
    assert judged(computed("gpu-01", "a", "a") + computed("gpu-02", "b", setup="NVIDIA A100")) == "..-"
    assert judged(computed("gpu-01", "a") * 2 + computed("gpu-02", "b")) == "??"


def test_the_server_excludes_the_node_of_the_odd_gpu_and_of_no_other(cluster, send):
    three = computed("gpu-01", "a", "a") + computed("gpu-02", "a", "b") + "firstfault-computation node=gpu-09 gpu"
    upload = send(cluster, {"two.txt": computed("gpu-03", "a", "b"), "three.txt": three.replace("\n", "\r\n")})

    assert excluded_nodes(cluster) == ["gpu-02"]
    assert NodeFault.objects.values_list("cause", "device", "line").get() == ("silent_data_corruption", "GPU-1", 4)
    assert "line 5" in upload.files.get(path="three.txt").warnings[0]


@pytest.mark.torch
def test_real_pytorch_gives_the_same_bits_each_time_and_one_flipped_bit_is_caught(tools):
    python = os.environ["FIRSTFAULT_TEST_TORCH_PYTHON"]
    (flip := Path(tools.folder, "flip.py")).write_text(BIT_FLIP)
    tools.script("faulty", f'exec {python} {flip} "$@"')
    checked = Checked()

    for node, program in {"gpu-01": python, "gpu-02": "faulty", "gpu-03": python}.items():
        checked.add(check_node(node, CheckPlan(long=False, nccl_test="", python=program, cpu=True)))

    assert [one.status for one in with_comparison(checked).outcomes[3:]] == ["passed", "passed", "failed"]
    assert [one.node for one in with_comparison(checked).failures()] == ["gpu-02"]
