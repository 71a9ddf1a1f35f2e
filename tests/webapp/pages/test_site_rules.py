from reliability.models import SavedRule
from reliability.rules import saved
from tests.ingest.site_rules import RULES
from tests.webapp.people import person, signed_in

NEW = "/rules/site/new/"
FORM = {
    "title": "Vault sealed",
    "sub_domain": "storage",
    "source": "job",
    "version": 0,
    "pattern": "the vault is sealed",
    "examples": "the vault is sealed password=hunter2hunter2",
}


def previewed(client, address, form):
    return form | {"step": "save", "previewed": client.post(address, form | {"step": "preview"}).context["previewed"]}


def test_a_rule_is_saved_only_as_it_was_previewed_and_without_a_pasted_secret(db):
    admin = signed_in()
    ready = previewed(admin, NEW, FORM)

    changed = admin.post(NEW, ready | {"sub_domain": "network"})
    assert ("changed the rule after its preview" in changed.text, SavedRule.objects.count()) == (True, 0)

    assert admin.post(NEW, ready).status_code == 302
    assert "password=[masked]" in SavedRule.objects.get(name="Vault sealed").toml


def test_a_refused_rule_keeps_what_was_typed(db):
    answer = signed_in().post(NEW, FORM | {"pattern": "the (vault", "step": "preview"})

    assert (answer.status_code, "missing )" in answer.text, "the (vault</textarea>" in answer.text) == (400, True, True)


def test_an_admin_is_shown_anothers_change_before_replacing_it(db):
    admin, omar = signed_in(), person("admin", "omar")
    address = f"/rules/site/{saved.save(omar, 'Ours', RULES).pk}/edit/"
    ready = previewed(admin, address, {"name": "Ours", "toml": RULES + "# mine\n", "version": 1})
    saved.save(omar, "Ours", RULES + "# by omar\n")

    refused = admin.post(address, ready)
    removal = admin.post(address.replace("edit", "remove"), {"version": 1}, follow=True)

    assert (refused.status_code, "# by omar" in refused.text, "# mine" in refused.text) == (409, True, True)
    assert ("now at version 2" in removal.text, SavedRule.objects.get().version) == (True, 2)
    assert admin.post(address, ready | {"version": refused.context["form"]["version"].value()}).status_code == 302
