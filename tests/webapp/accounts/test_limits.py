from ingest.models import Cluster
from tests.webapp.cli.running import run
from tests.webapp.pages.evidence import record, sacct
from tests.webapp.people import signed_in
from webapp.accounts.limits import Limit, without_jobs
from webapp.accounts.models import User

JSON = "application/json"
HINT = "Did you mean the Slurm account “speech”?"


def test_a_mistyped_account_or_user_gets_a_warning_wherever_a_viewer_is_limited(cluster, send):
    send(cluster, {"sacct.txt": sacct(record(user="alice", account="speech"))})
    admin, typo = signed_in("admin"), {"role": "viewer", "slurm_accounts": ["speach"]}

    added = admin.post("/settings/people/", typo | {"username": "ann"})
    ann = User.objects.get(username="ann").pk
    pages = [
        added,
        admin.get(f"/settings/people/{ann}/"),
        admin.post(f"/settings/people/{ann}/", {"role": "viewer", "slurm_users": "speech"}, follow=True),
        admin.post("/settings/tokens/", typo | {"name": "board"}),
    ]
    calls = [
        admin.post("/api/v1/people/", typo | {"username": "bo"}, JSON),
        admin.patch(f"/api/v1/people/{ann}/", {"slurm_accounts": ["SPEECH"], "slurm_users": ["alice"]}, JSON),
        admin.post("/api/v1/tokens/", typo | {"name": "script"}, JSON),
    ]
    commands = [run(noun, "create", "cy", "--role", "viewer", "--slurm-user", "alcie") for noun in ("user", "token")]

    assert [HINT in page.text for page in pages] == [True] * 4
    assert [[HINT in warning for warning in call.json()["warnings"]] for call in calls] == [[True]] * 3
    assert [("user “alice”?" in one.stderr, len(one.stdout.split())) for one in commands] == [(True, 1)] * 2
    for path in ("/settings/people/", "/settings/tokens/"):
        assert "No imported job has the Slurm account “speach”." in admin.get(path).text
    mended = admin.patch(f"/api/v1/people/{ann}/", {"slurm_accounts": ["speech"]}, JSON)
    assert mended.json()["warnings"] == []


def test_before_any_import_no_name_has_jobs(db):
    limits = {Limit("account", f"team-{number}") for number in range(250)}

    assert without_jobs(limits) == limits
    Cluster.objects.create(name="alpha")
    assert without_jobs(limits) == limits
