import pytest

from attribution.rule_schema import device_name
from attribution.titles import title_at, with_noun


@pytest.mark.parametrize(
    ("title", "placed"),
    [
        ("A CPU locked up", "A CPU locked up on gpu-7"),
        ("A node stopped responding", "gpu-7 stopped responding"),
        ("A host name does not resolve", "A host name does not resolve on gpu-7"),
        ("The node's clock is wrong", "gpu-7's clock is wrong"),
        ("Every lost connection involves the same node", "Every lost connection involves the same node (gpu-7)"),
    ],
)
def test_a_title_names_its_place_once(title, placed):
    assert (title_at(title, "gpu-7"), title_at(title, "")) == (placed, title)


def test_a_name_that_says_what_it_is_gets_no_noun():
    assert [with_noun("Rack", name) for name in ("rack16", "r16", "racket")] == ["rack16", "Rack r16", "Rack racket"]


def test_a_pci_address_has_one_form_and_keeps_a_function_that_matters():
    written = ["00000000:4C:00.0", "0000:4c:00.0", "0000:4c:00", "0000:4c:00.1", "mlx5_0", "3"]

    assert list(map(device_name, written)) == [*["0000:4c:00"] * 3, "0000:4c:00.1", "mlx5_0", "3"]
