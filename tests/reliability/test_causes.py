import tomllib
from pathlib import Path

import pytest

from attribution.rule_schema import SymptomKind
from attribution.titles import CAUSE_TITLES
from ingest.rules import load_folder
from reliability import causes
from reliability.causes import cause_named, cause_title, verdict_title
from tests.attribution.job import built_in_rules
from webapp.pages.cause_field import CauseField

SITE_RULES = """
[[symptom]]
id = "site.leak"
title = "Coolant leak"
action = "Call facilities."

[[symptom]]
id = "site.pump.{code}"
codes = [1, 2]
title = "Pump {code} stopped"
cause = "site_pump_failure"
action = "Call facilities."
"""


def test_every_built_in_cause_has_a_title_of_its_own():
    rules = built_in_rules()
    patterns = tomllib.loads((Path(causes.__file__).parent / "outages/patterns.toml").read_text())
    given = {
        *(one.cause_name for one in rules.symptoms.values() if one.kind in (SymptomKind.FAULT, SymptomKind.ENDING)),
        *(one.cause for one in (*rules.symptoms.values(), *rules.variants.values()) if one.cause),
        *(one["cause"] for table in patterns.values() for one in table if "cause" in one),
    }

    assert given - set(CAUSE_TITLES) == set()
    assert len({title.casefold() for title in CAUSE_TITLES.values()}) == len(CAUSE_TITLES)


@pytest.mark.django_db
def test_causes_of_sites_and_of_people_have_titles_that_lead_back_to_them(tmp_path):
    (tmp_path / "site.toml").write_text(SITE_RULES)
    load_folder(tmp_path)
    titles = {
        "program_bad_numbers": "Invalid loss or gradient values",
        "site_leak": "Coolant leak",
        "site_pump_failure": "Pump failure",
        "xid_200": "Xid 200",
        "bad_psu": "Bad PSU",
        "loose nvlink cable": "Loose NVLink cable",
        "gpu-07 needs NCCL_IB_HCA set": "gpu-07 needs NCCL_IB_HCA set",
    }
    field = CauseField()

    assert {cause: cause_title(cause) for cause in titles} == titles
    assert [field.clean(field.prepare_value(cause)) for cause in titles] == list(titles)
    assert field.prepare_value("site_leak") == "Coolant leak"
    assert [cause_named(text) for text in ("coolant  LEAK", "GPU memory error")] == ["site_leak", "gpu_memory_error"]


def test_a_verdict_names_its_cause_only_when_it_has_one():
    assert verdict_title("system_software", "kernel_crash") == "System software: Linux kernel crash"
    assert verdict_title("application", "other") == "Application (cause not specified)"
    assert verdict_title("unattributed", "unknown") == "Unattributed"
    assert verdict_title("none", "none") == "No fault"
