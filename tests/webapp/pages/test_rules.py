import pytest

from ingest.rules import current_rules

SITE_RULE = """
[[symptom]]
id = "site.licence"
title = "The licence server refused"
sub_domain = "system_software"
action = "Call the licence desk."

[[rule]]
id = "site-licence"
pattern = "licence denied"
emits = "site.licence"
matches = ["licence denied for solver"]
ignores = ["licence granted"]
"""


def symptoms(client, query=""):
    return [entry.symptom.id for entry in client.get(f"/rules/?{query}").context["entries"]]


def test_every_symptom_is_listed_with_no_placeholder_left_in_its_words(viewer):
    response = viewer.get("/rules/")

    assert {entry.symptom.id for entry in response.context["entries"]} == set(current_rules().symptoms)
    assert "{node}" not in response.text


def test_a_number_is_searched_for_whole(viewer):
    found = symptoms(viewer, "q=xid+79")

    assert "xid.79" in found
    assert "xid.179" not in found


def test_a_sub_domain_narrows_the_list(viewer):
    assert {current_rules().symptoms[name].sub_domain for name in symptoms(viewer, "sub_domain=storage")} == {"storage"}


def test_a_sites_own_rule_is_marked_and_opens_with_its_action_and_example(viewer, settings, tmp_path):
    (tmp_path / "site.toml").write_text(SITE_RULE)
    settings.RULES_DIR = tmp_path

    page = viewer.get("/rules/?q=licence+denied").text

    for words in ("This site", '<details class="entry" open>', "Call the licence desk.", "licence denied for solver"):
        assert words in page


def test_broken_site_rules_are_explained(viewer, settings, tmp_path):
    (tmp_path / "site.toml").write_text("[[rule")
    settings.RULES_DIR = tmp_path

    assert "site.toml: not valid TOML" in viewer.get("/rules/").text


@pytest.mark.parametrize(
    ("pasted", "symptom"),
    [
        (
            "Mar  2 11:48:10 gpu-02 kernel: NVRM: Xid (PCI:0000:4c:00): 79, pid=71, GPU has fallen off the bus.",
            "xid.79",
        ),
        ('  "NVRM: Xid (PCI:0000:4c:00): 999, pid=71"  ', "xid.999"),
        ("[rank7]: ModuleNotFoundError: No module named 'flash_attn'", "python.import_failed"),
        ("            DRAM Uncorrectable            : 2", "health.gpu_memory_error"),
        ("gpu-07:     Remapping Failure Occurred    : Yes", "health.row_remap_failed"),
        ("Remapped Rows > Pending: Yes", "health.repair_pending"),
        ('DCGM_FI_DEV_XID_ERRORS{gpu="3",Hostname="gpu-07"} 79', "xid.79"),
        ('node_infiniband_link_downed_total{device="mlx5_0"} went from 2 to 3', "network.link_down"),
    ],
)
def test_a_pasted_line_finds_the_rule_that_recognises_it(viewer, pasted, symptom):
    page, call = (viewer.get(address, {"q": pasted}) for address in ("/rules/", "/api/v1/rules/"))

    assert [entry.symptom.id for entry in page.context["recognising"]] == [symptom]
    assert [entry["id"] for entry in call.json()["symptoms"] if entry["recognises_line"]] == [symptom]


def test_a_healthy_line_is_not_recognised_but_a_metric_still_finds_the_rules_that_watch_it(viewer):
    metric, field = (
        viewer.get("/rules/", {"q": line}).context
        for line in ('node_vmstat_oom_kill{a="b"} 0', "DRAM Uncorrectable : 0")
    )

    assert metric["recognising"] == field["recognising"] == []
    assert [entry.symptom.id for entry in metric["mentioning"]] == ["memory.oom_kill"]
