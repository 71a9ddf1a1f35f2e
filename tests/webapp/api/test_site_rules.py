import json
import re
from pathlib import Path

import pytest

from ingest.diagnoses import jobs, rule_changes
from ingest.models import OutboxEntry, Queue, SiteRules
from ingest.outbox.inline import run_due_tasks, run_next
from ingest.rules import current_rules
from reliability.models import AuditEntry, SavedRule, Verdict
from reliability.pending_updates import is_updating
from reliability.review.overrides import OverrideInput, confirm, override
from reliability.rules import previews, saved
from tests.ingest.site_rules import FILES, RULES, write_rules
from tests.reliability.scenes import attempt, job, xid
from tests.webapp.cli.running import folder_of, run
from tests.webapp.people import bearing, person, with_token
from webapp.accounts.tokens import create_token

ADDRESS = "/api/v1/site-rules/"
COOLANT, VAULT = ("[[symptom]]" + part for part in RULES.split("[[symptom]]")[1:])
UNKNOWN = ["unattributed"] * 3
TAUGHT = ["storage", "hardware", "unattributed"]


def post(client, address="", **body):
    return client.post(ADDRESS + address, body, "application/json")


def verdicts():
    run_due_tasks()
    return list(Verdict.objects.order_by("attempt__job").values_list("sub_domain", flat=True))


def with_pattern(pattern):
    return VAULT.replace("'the vault is sealed'", f"'{pattern}'")


@pytest.fixture
def history(send, cluster):
    send(cluster, FILES)


def test_past_and_new_jobs_follow_a_saved_rule_and_jobs_that_it_does_not_affect_are_left_alone(
    history, admin, send, cluster
):
    send(cluster, job(4, 9000, "gpu-04", error="KeyError: 'labels'"))

    answer = post(admin, name="Our faults", toml=RULES)

    assert (answer.status_code, answer.json()["version"], answer.json()["toml"]) == (201, 1, RULES)
    assert (list(OutboxEntry.objects.values_list("queue", flat=True)), is_updating(cluster)) == ([Queue.LARGE], True)
    assert verdicts() == [*TAUGHT, "application"]
    assert (attempt(4).diagnoses.count(), saved.is_being_applied(), is_updating(cluster)) == (1, False, False)
    send(cluster, job(5, 9500, "gpu-05") | {"slurm-5.out": "the vault is sealed\n"})
    assert attempt(5).verdict.sub_domain == "storage"


def test_a_rule_is_changed_rolled_back_removed_and_brought_back_with_each_step_audited(history, admin):
    pk = post(admin, name="Our faults", toml=RULES).json()["id"]
    first = current_rules().hash
    assert verdicts() == TAUGHT

    admin.patch(f"{ADDRESS}{pk}/", {"toml": VAULT.replace('"storage"', '"network"'), "version": 1}, "application/json")
    assert verdicts() == ["network", "unattributed", "unattributed"]
    assert post(admin, f"{pk}/roll-back/", to=1, version=2).json()["version"] == 3
    assert (verdicts(), current_rules().hash) == (TAUGHT, first)
    assert admin.delete(f"{ADDRESS}{pk}/?version=3").status_code == 204
    assert (verdicts(), admin.get(f"{ADDRESS}{pk}/").json()["removed"]) == (UNKNOWN, True)
    assert [post(admin, f"{pk}/roll-back/", to=to).status_code for to in (4, 9, 1)] == [400, 400, 200]
    assert verdicts() == TAUGHT

    versions = admin.get(f"{ADDRESS}{pk}/versions/").json()["results"]
    assert [(one["restores"], bool(one["toml"])) for one in versions] == [
        (None, True),
        (None, True),
        (1, True),
        (None, False),
        (1, True),
    ]
    audited = AuditEntry.objects.filter(action__startswith="rule.", actor__contains="a-admin").order_by("pk")
    assert [entry.action[5:] for entry in audited] == ["saved", "saved", "rolled_back", "removed", "rolled_back"]


def test_changes_that_overtake_each_other_end_in_the_last_rules(history, admin, monkeypatch):
    monkeypatch.setattr(rule_changes, "STREAMS_PER_STEP", 1)
    pk = post(admin, name="Our faults", toml=RULES).json()["id"]
    for _ in range(3):
        run_next()
    post(admin, name="Our faults", toml=COOLANT)
    run_next()
    admin.delete(f"{ADDRESS}{pk}/")
    post(admin, name="Vault", toml=VAULT)

    assert verdicts() == ["storage", "unattributed", "unattributed"]


def test_a_job_that_was_being_diagnosed_as_the_rule_was_saved_follows_it(send, cluster, monkeypatch):
    diagnose_batch, ada = jobs.diagnose_batch, person()

    def saving_meanwhile(*args):
        saved.save(ada, "Our faults", RULES)
        OutboxEntry.objects.filter(task=rule_changes.TASK).delete()  # as if it had run before the attempts were stored
        return diagnose_batch(*args)

    monkeypatch.setattr(jobs, "diagnose_batch", saving_meanwhile)
    send(cluster, job(1, 100) | {"slurm-1.out": "the vault is sealed\n"})

    assert verdicts() == ["storage"]


def test_a_change_to_a_built_in_symptom_reaches_jobs_without_any_log(send, cluster, admin):
    send(cluster, job(1, 100, state="TIMEOUT"))
    toml = f'[[symptom]]\nid = "{attempt(1).diagnosis.answer.evidence[0].symptom}"\naction = "Ask for the long queue."'

    found = post(admin, "preview/", name="Long queue", toml=toml).json()
    post(admin, name="Long queue", toml=toml)
    run_due_tasks()

    assert (found["affects_all_jobs"], found["jobs_compared"], found["complete"]) == (True, 1, True)
    assert "Ask for the long queue." in attempt(1).diagnosis.answer.action


@pytest.mark.parametrize(
    ("toml", "jobs_diagnosed"),
    [
        ('disable = ["cuda-ecc"]', {1}),
        ('disable = ["gpu-fell-off-bus"]', {1, 2}),
        ('[[symptom]]\nid = "node.failed"\naction = "Call the desk."', {1, 2, 3}),
    ],
)
def test_a_change_to_a_built_in_entry_leaves_alone_the_jobs_without_evidence_that_it_reads(
    send, cluster, admin, monkeypatch, toml, jobs_diagnosed
):
    monkeypatch.setattr(rule_changes, "JOBS_PER_STEP", 1)
    monkeypatch.setattr(rule_changes, "JOBS_LOOKED_AT_PER_STEP", 2)
    with_output, beside_syslog = job(1, 100, "gpu-01", error="KeyError: 1"), job(2, 100, "gpu-02")
    node_failed, timed_out = job(3, 100, "gpu-03", state="NODE_FAIL"), job(4, 100, "gpu-04", state="TIMEOUT")
    send(cluster, with_output | beside_syslog | node_failed | timed_out)
    send(cluster, xid("gpu-02", 99))

    assert post(admin, name="Ours", toml=toml).status_code == 201
    run_due_tasks()

    hashes = {number: attempt(number).diagnosis.answer.ruleset for number in (1, 2, 3, 4)}
    assert {number for number, used in hashes.items() if used == current_rules().hash} == jobs_diagnosed


def test_two_admins_cannot_overwrite_each_other_unawares(admin):
    other, changed = bearing(create_token("other", "admin")[1]), VAULT.replace("Unseal", "Open")
    pk = post(admin, name="Vault", toml=VAULT).json()["id"]

    refused = [post(other, name="VAULT", toml=changed), post(other, name="Vault", toml=changed, version=0)]
    refused.append(other.delete(f"{ADDRESS}{pk}/"))
    assert post(other, name="Vault", toml=changed, version=1).json()["version"] == 2
    refused += [post(admin, name="Vault", toml=VAULT), post(admin, f"{pk}/roll-back/", to=1, version=1)]

    assert [answer.status_code for answer in refused] == [409] * 5
    assert re.search("other.* version 2", refused[-1].json()["detail"])
    assert post(other, name="Vault", toml=changed).json()["version"] == 2, "A repeated request adds no version."


def test_a_rule_that_is_saved_while_another_is_checked_is_kept(admin, monkeypatch):
    checked_rules, ada = saved.checked_rules, person()

    def overtaken(*args):
        monkeypatch.setattr(saved, "checked_rules", checked_rules)
        saved.save(ada, "Coolant", COOLANT)
        return checked_rules(*args)

    monkeypatch.setattr(saved, "checked_rules", overtaken)
    post(admin, name="Vault", toml=VAULT)

    assert {"site.vault", "site.coolant"} <= current_rules().symptoms.keys()


def test_a_bad_rule_is_refused_with_its_cause_and_changes_nothing(cluster, admin):
    post(admin, name="Coolant", toml=COOLANT)
    run_due_tasks()
    before = current_rules().hash, SiteRules.objects.count(), AuditEntry.objects.count()
    causes = {
        "[[rule]\n": "not valid TOML",
        "a = " + "[" * 5000: "not valid TOML",
        " \n": "empty",
        "# nothing": "no [[symptom]]",
        with_pattern("the [vault"): "missing ]",
        with_pattern("(?<=the )vault"): "no lookaround",
        with_pattern("(a{999}){999}"): "not valid",
        with_pattern(r"\bé\b vault"): "can never match",
        with_pattern("(the vault is sealed)?"): "matches the empty string",
        with_pattern("^$"): "matches the empty string",
        with_pattern("[a-z]"): "nearly every line",
        with_pattern("x" * 2001): "the limit is 2,000",
        VAULT.replace('["the vault is sealed"]', '["all is well"]'): "should match 'all is well'",
        VAULT.replace("the vault is open", "the vault is sealed now"): "should ignore",
        VAULT.replace('"storage"', '"weather"'): "'weather'",
        VAULT.replace('emits = "site.vault"', 'emits = "site.safe"'): "no [[symptom]] has the id 'site.safe'",
        VAULT.replace("action =", 'decoder = "mine"\naction ='): "only for built-in symptoms",
        VAULT.replace("action =", f"lag_seconds = {10**30}\naction ="): "too large",
        COOLANT: "the id 'site.coolant' is already used at",
        VAULT + "#" * 100_000: "the limit is 100,000",
    }

    for toml, cause in causes.items():
        answer = post(admin, name="Vault", toml=toml)
        assert (answer.status_code, cause in answer.json()["detail"]) == (400, True), answer.json()

    assert (current_rules().hash, SiteRules.objects.count(), AuditEntry.objects.count()) == before
    assert (SavedRule.objects.count(), OutboxEntry.objects.count()) == (1, 0)


def test_the_manuals_example_can_be_saved(admin):
    toml = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/rules.md").read_text(), re.DOTALL)[1]

    assert post(admin, name="coolant.toml", toml=toml).status_code == 201


def test_a_rule_that_another_needs_is_not_removed(admin):
    symptom, rule = VAULT.split("[[rule]]")
    pk = post(admin, name="Symptom", toml=symptom).json()["id"]
    post(admin, name="Rule", toml="[[rule]]" + rule)

    assert "Another rule needs this rule" in admin.delete(f"{ADDRESS}{pk}/").json()["detail"]


def test_saved_rules_and_a_folders_rules_never_replace_each_other(admin, settings, tmp_path):
    def own():
        return {name for name in current_rules().symptoms if name.startswith("site.")}

    folder = folder_of({"site.toml": COOLANT}, tmp_path / "rules")
    run("rules", "load", "--rules", folder)
    assert "site.toml, line 9" in post(admin, name="Coolant", toml=COOLANT).json()["detail"]
    post(admin, name="Vault", toml=VAULT)
    assert own() == {"site.coolant", "site.vault"}

    (tmp_path / "empty").mkdir()
    run("rules", "load", "--rules", tmp_path / "empty")
    assert own() == {"site.vault"}

    settings.RULES_DIR = folder_of({"site.toml": COOLANT}, tmp_path / "mounted")
    assert own() == {"site.coolant", "site.vault"}


def test_an_export_diagnoses_alike_and_can_be_loaded_beside_the_rules_that_it_copies(admin, tmp_path):
    post(admin, name="Coolant", toml='disable = ["error-words"]\n' + COOLANT)
    pk = post(admin, name="Vault", toml=VAULT).json()["id"]
    exported = admin.get(f"{ADDRESS}export/").text
    folder, logs = folder_of({"saved.toml": exported}, tmp_path / "rules"), folder_of(FILES, tmp_path / "logs")

    found = json.loads(run("diagnose", logs, "--rules", folder, "--format", "json").stdout)["attempts"]
    loaded = run("rules", "load", "--rules", folder)
    changed = post(admin, name="Vault", toml=VAULT.replace("Unseal", "Open"))

    assert ([one["sub_domain"] for one in found], "error-words" in exported) == (TAUGHT, True)
    assert "'site.vault' is left out, because “Vault” has the same id" in loaded.stdout
    assert (changed.status_code, current_rules().symptoms["site.vault"].action) == (201, "Open it.")
    assert "Open it." in run("rules", "export").stdout
    admin.delete(f"{ADDRESS}{pk}/")
    assert current_rules().symptoms["site.vault"].action == "Unseal it."


def test_saving_does_not_undo_verdicts_from_rules_that_were_never_loaded(send, cluster, admin, settings, tmp_path):
    settings.RULES_DIR = write_rules(tmp_path)
    send(cluster, FILES)
    settings.RULES_DIR = None
    SiteRules.objects.all().delete()

    answer = post(admin, name="Vault", toml=VAULT)

    assert (answer.status_code, "rules load" in answer.json()["detail"], verdicts()) == (409, True, TAUGHT)


def test_a_preview_shows_matches_changes_and_agreement_and_saves_nothing(history, admin, send, cluster):
    sealed = "the vault is sealed for hf_" + "Zq7" * 10 + "\n"
    more = job(4, 9000) | job(5, 9100) | job(6, 9200, state="COMPLETED")
    send(cluster, more | {f"slurm-{number}.out": f"job {number}\n{sealed}" for number in (4, 5, 6)})
    rita = person("reviewer")
    override(rita, attempt(4), OverrideInput("storage"), "It was sealed.")
    confirm(rita, attempt(5))

    answer = post(admin, "preview/", name="Our faults", toml=RULES, seconds=30)

    found = answer.json()
    counts = [found[name] for name in ("complete", "logs", "logs_read", "lines_matched", "completed_jobs")]
    assert (counts, "Zq7" in answer.text) == ([True, 5, 5, 5, 1], False)
    assert sorted((one["job"], one["after"]["sub_domain"]) for one in found["changes"]) == [
        ("1", "storage"),
        ("2", "hardware"),
    ]
    assert [(one["job"], one["agreement"]) for one in found["reviewed"]] == [
        ("5", "no_longer_agrees"),
        ("4", "now_agrees"),
    ]
    assert (SiteRules.objects.count(), verdicts()[:3]) == (0, UNKNOWN)


def test_a_preview_that_runs_out_of_time_reads_reviewed_jobs_first_and_says_what_it_covered(
    history, send, cluster, monkeypatch
):
    send(cluster, job(4, 9000, error="KeyError: 'a'") | job(5, 9100, error="KeyError: 'b'"))
    override(person("reviewer"), attempt(1), OverrideInput("storage"), "It was sealed.")
    monkeypatch.setattr(previews, "MIN_BATCH", 1)

    found = previews.preview(saved.check("Vault", VAULT), seconds=0)

    assert (found.is_complete, found.logs_read, found.logs, found.agreement["now_agrees"]) == (False, 1, 3, 1)


def test_a_secret_in_a_rule_is_masked_for_viewers_and_its_examples_are_hidden_from_limited_ones(admin, client):
    pk = post(
        admin, name="Vault", toml=VAULT.replace('sealed"]', 'sealed: /unreleased password=hunter2hunter2"]')
    ).json()["id"]
    client.force_login(person("viewer", slurm_users=["ann"]))
    limited = [client.get(f"/rules/?{query}").text for query in ("symptom=site.vault", "q=vault")]
    assert ["The data vault" in text and "unreleased" not in text for text in limited] == [True, True]
    assert client.get("/api/v1/rules/?q=unreleased").json()["symptoms"] == []

    client.force_login(person("viewer"))
    shown = [
        with_token("viewer").get(f"{ADDRESS}{pk}/"),
        client.get(f"/rules/site/{pk}/"),
        client.get("/rules/?q=vault"),
    ]
    assert [("unreleased" in answer.text, "hunter2" in answer.text) for answer in shown] == [(True, False)] * 3
