import pytest
from django.core.exceptions import ValidationError

from attribution.ruleset import load_rules
from reliability.models import AlertTarget, AuditEntry, OwnerAddress
from reliability.owners.addresses import NoAddressError, address_of, validate_pattern
from reliability.owners.advice import for_the_owner
from tests.reliability.figures.training import log, record
from tests.reliability.scenes import attempt, job, xid
from tests.webapp.people import signed_in, with_token

SERVER = "mailto://127.0.0.1:9?from=firstfault@example.org"
ODD_NAMES = [
    "a@example.net",
    "a,b",
    "a b",
    "a\n",
    "a\r\nBcc: b",
    '"a"',
    "a%b",
    "a!b",
    "alexand+",
    "-a",
    "a..b",
    "é",
    "a" * 65,
]


def test_only_a_plain_name_fills_the_pattern(db):
    assert address_of("Ann.Lee_2", "gpu+{user}@example.org") == "gpu+Ann.Lee_2@example.org"
    for name in ODD_NAMES:
        with pytest.raises(NoAddressError):
            address_of(name, "{user}@example.org")


@pytest.mark.parametrize(
    "pattern", ["{user}", "ops@example.org", "a@{user}.org", "{user}@{user}.org", "{user}{0}@b.org"]
)
def test_a_pattern_has_the_user_before_a_fixed_domain(pattern):
    with pytest.raises(ValidationError, match="A pattern is"):
        validate_pattern(pattern)


def test_no_built_in_advice_speaks_of_the_owner_to_the_owner():
    actions = [symptom.action for symptom in load_rules().symptoms.values() if "owner" in symptom.action]

    assert len(actions) > 30
    assert [action for action in map(for_the_owner, actions) if "owner" in action or not action[0].isupper()] == []
    assert for_the_owner("Tell the job's owner: the line says why. Page the job's owner.") == "The line says why."


def test_an_admin_sets_it_up_on_the_pages(db):
    admin, form = signed_in("admin"), {"name": "Owners", "mails_owners": "on", "on": "on", "min_gpus": 0}
    refused = admin.post("/settings/alerts/new/", form | {"url": "json://127.0.0.1:9/hook"})
    assert "needs a URL that starts with mailtos://" in refused.text

    admin.post(
        "/settings/alerts/new/", form | {"url": SERVER, "address_pattern": "{user}@example.org", "users": "a, b"}
    )
    target = AlertTarget.objects.get()
    assert (target.mails_owners, target.events, target.users, target.max_per_owner) == (True, [], ["a", "b"], 10)
    assert AuditEntry.objects.get().changes["mails_owners"] == [None, True]

    refused = admin.post("/settings/owners/", {"addresses": "ann ann@example.org\r\nbo bo@"})
    assert ("Line 2: Give one plain address" in refused.text, OwnerAddress.objects.count()) == (True, 0)
    admin.post("/settings/owners/", {"addresses": '\ufeff"ann","ann@example.org"\r\n\r\nci\tnone\r\n'})
    assert dict(OwnerAddress.objects.values_list("user", "address")) == {"ann": "ann@example.org", "ci": ""}


def test_the_api_does_the_same(db):
    admin = with_token("admin")

    def post(call, **body):
        body |= {"events": []} if call == "alert-targets" else {}
        return admin.post(f"/api/v1/{call}/", body, "application/json")

    assert post("alert-targets", name="Nothing", url=SERVER).status_code == 400
    assert post("alert-targets", name="Bad", url=SERVER, mails_owners=True, address_pattern="{user}").status_code == 400
    assert post("alert-targets", name="Owners", url=SERVER, mails_owners=True, partitions=["train"]).status_code == 201
    assert post("owner-addresses", user="ann", address="a@example.org, b@example.org").status_code == 400
    post("owner-addresses", user="ann", address="old@example.org")
    listed = post("owner-addresses", user="ann", address="new@example.org").json()
    assert address_of("ann", "") == "new@example.org"

    assert admin.delete(f"/api/v1/owner-addresses/{listed['id']}/").status_code == 204
    assert AuditEntry.objects.filter(action__startswith="access.address").count() == 3


def test_the_advice_knows_a_resubmitted_job_and_a_quota_and_keeps_to_a_viewers_own_jobs(cluster, send):
    first = record(1, 60, 120, "FAILED") | {"slurm-1.out": log(60, 50, saves=[20])} | xid("gpu-01", 119)
    second = record(2, 130, None, "RUNNING") | {"slurm-2.out": log(130, 30, resumed=20)}
    send(cluster, first | second | job(3, 120, "cpu-1", user="bo", error="OSError: [Errno 122] Disk quota exceeded"))
    ann, bo = (signed_in("viewer", slurm_users=[user]) for user in ("ann", "bo"))
    resubmitted, quota = (f"/api/v1/attempts/{attempt(number).pk}/owner-advice/" for number in (1, 3))

    assert ann.get(resubmitted).json()["steps"][1].startswith("Your job 2 seems to carry on this training.")
    advice = bo.get(quota).json()
    assert (advice["whose"], advice["steps"][0][:12]) == ("it has reached one of your limits", "Delete files")
    assert ann.get(quota).status_code == 404
