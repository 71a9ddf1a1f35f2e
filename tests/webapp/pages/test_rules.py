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

    page = viewer.get("/rules/?symptom=site.licence").text

    for words in ("This site", '<details class="entry" open>', "Call the licence desk.", "licence denied for solver"):
        assert words in page


def test_broken_site_rules_are_explained(viewer, settings, tmp_path):
    (tmp_path / "site.toml").write_text("[[rule")
    settings.RULES_DIR = tmp_path

    assert "site.toml: not valid TOML" in viewer.get("/rules/").text
