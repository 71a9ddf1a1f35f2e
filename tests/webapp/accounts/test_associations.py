import re
from datetime import timedelta
from io import BytesIO
from zipfile import ZipFile

import pytest
from django.test import Client
from django.utils import timezone

from ingest.clusters import delete_cluster
from ingest.models import Association, AssociationList, Attempt, Cluster, Feed
from ingest.outbox.inline import run_due_tasks
from ingest.uploads import IncomingFile, accept_upload
from reliability.models import Incident
from tests.ingest.readers.examples import ASSOCIATIONS
from tests.reliability.figures.training import log
from tests.reliability.scenes import at, job
from tests.webapp.crawling import crawl
from tests.webapp.people import jobs_seen, person, signed_in, with_token
from webapp.accounts.models import Identity

FIXED_WIDTH = """\
   Cluster    Account       User
---------- ---------- ----------
       lab     speech
       lab     speech        ann
""".replace("speech\n", "speech           \n")
WINDOW = "from=2026-03-01&to=2026-03-09"


def pairs():
    return set(Association.objects.values_list("user", "account"))


@pytest.fixture
def ann(cluster, send):
    """She is in speech on alpha, and beta has an account of that name too."""
    ours = job(1, 60, user="cy", error="KeyError: 'ids'")
    secret = {"user": "unreleased", "name": "unreleased", "error": "KeyError: 'unreleased'"}
    steps = {"slurm-1.out": log(5, 20) + ours["slurm-1.out"]}
    send(cluster, ours | steps | job(2, 60, account="vision", **secret))
    send(cluster, {"associations.txt": ASSOCIATIONS})
    send(
        Cluster.objects.create(name="beta"),
        job(3, 60, **secret) | {"slurm-3.out": steps["slurm-1.out"].replace("ids", "unreleased")},
    )
    return person("viewer", "ann", follows_sign_on=True)


def session_of(person):
    client = Client()
    client.force_login(person)
    return client


def test_an_association_shows_the_teams_jobs_on_its_cluster_only(ann):
    session = session_of(ann)

    def count(address):
        return len(session.get(f"/api/v1/{address}").json()["results"])

    assert jobs_seen(session) == ["1"]
    assert count("incidents/?status=all") == 1
    for rows in (f"runs/?{WINDOW}", f"losses/?{WINDOW}", "search/?q=KeyError"):
        assert (count(f"{rows}&cluster=alpha"), count(f"{rows}&cluster=beta")) == (1, 0), rows
    assert "The jobs of speech on alpha" in signed_in().get("/settings/people/").text


@pytest.mark.processes  # for its time
@pytest.mark.parametrize("who", ["ann", "nameless"])
def test_nothing_of_another_team_is_found_anywhere(ann, who):
    if who == "nameless":
        ann = person("viewer", follows_sign_on=True, has_identity=True)
        Identity.objects.create(person=ann, confirmed_at=timezone.now() + timedelta(hours=1))
    client = session_of(ann)
    theirs = [
        f"{api}{pk}/" for api in ("/jobs/", "/api/v1/attempts/") for pk in Attempt.objects.values_list("pk", flat=True)
    ]
    theirs += [f"/incidents/{one.pk}/" for one in Incident.objects.all()]
    theirs += [f"{page}?cluster=beta&{WINDOW}&by=user" for page in ("/reliability/", "/api/v1/reliability/", "/runs/")]

    visits = crawl(client, also=theirs)

    assert [
        one.address for one in visits if one.status >= 500 or "unreleased" in one.text.replace(one.address, "")
    ] == []


def test_a_lost_association_is_lost_to_sessions_and_tokens_and_can_come_back(ann, cluster, send):
    clients = session_of(ann), with_token("viewer", owner=ann)

    for listing, seen in [(ASSOCIATIONS.replace("speech|ann", "speech|cy"), []), (ASSOCIATIONS, ["1"])]:
        send(cluster, {"associations.txt": listing})
        assert [jobs_seen(client) for client in clients] == [seen, seen]
    AssociationList.objects.update(expires_at=timezone.now())
    assert [jobs_seen(client) for client in clients] == [[], []]


def test_a_person_whom_an_admin_has_limited_gains_nothing(ann):
    assert jobs_seen(signed_in("viewer", name="bob", slurm_users=["bob"])) == []


@pytest.mark.parametrize(
    "text",
    [
        ASSOCIATIONS.replace("alpha|vision|bob", "beta|vision|bob"),
        FIXED_WIDTH,
        "Cluster|Account|User|\nlab|root||\nlab| speech||\nlab|  speech|ann|\n",
        "$ sacctmgr -P show user withassoc\nUser|Def Acct|Admin|Cluster|Account\nann|other|None|lab|speech\n",
        "\ufeffCluster;Account;User\r\nAlpha;speech;ann\r\n",
    ],
    ids=["two clusters", "fixed width", "tree", "users", "spreadsheet"],
)
def test_each_form_of_the_list_is_read(cluster, send, text):
    file = send(cluster, {"list.txt": text}).files.get()

    assert (file.kind, file.attached_to, pairs()) == ("associations", "1 user", {("ann", "speech")})


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("list.txt", FIXED_WIDTH.replace("       ann", "a.very.lo+"), "the name 'a.very.lo+' is cut off"),
        ("list.txt", "Account|User\nvision|ann\n", "but not their cluster"),
        ("list.txt", "Cluster|Account|User\n", "lists no associations"),
        ("list.txt", "Cluster|Account|User\nbeta|vision|ann\n", "of 'beta', and not those of alpha"),
        ("list.txt", "Cluster|Account|User\neu|vision|ann\nus|vision|ann\n", "of 'eu', 'us', and not those of alpha"),
        ("slurm-7.out", "Cluster|Account|User\nalpha|vision|ann\n", "named like a job's output"),
    ],
)
def test_a_doubtful_list_is_refused_and_changes_nothing(cluster, send, path, text, cause):
    Cluster.objects.create(name="beta")
    send(cluster, {"associations.txt": ASSOCIATIONS})

    assert cause in send(cluster, {path: text}).files.get().reason
    assert pairs() == {("ann", "speech"), ("bob", "vision")}


def test_an_older_list_does_not_replace_a_newer_and_both_go_with_their_cluster(cluster, send):
    send(cluster, {"associations.txt": FIXED_WIDTH})
    AssociationList.objects.update(sent_at=timezone.now() + timedelta(hours=1))

    send(cluster, {"associations.txt": ASSOCIATIONS})
    assert pairs() == {("ann", "speech")}
    delete_cluster(cluster)
    assert pairs() == set()


@pytest.mark.parametrize("place", ["folder", "archive", "health results"])
def test_a_list_among_other_files_gives_nobody_access(cluster, place):
    files, feed = {"run/associations.txt": ASSOCIATIONS.encode()}, None
    if place == "folder":
        files["run/slurm-1.out"] = b"KeyError: 'ids'\n"
    elif place == "archive":
        with ZipFile(packed := BytesIO(), "w") as archive:
            archive.writestr("associations.txt", ASSOCIATIONS)
        files = {"run.zip": packed.getvalue()}
    else:
        feed = Feed.objects.create(cluster=cluster, name="gpu-01", kind="node")

    upload = accept_upload(cluster, [IncomingFile(path, BytesIO(data)) for path, data in files.items()], feed=feed)
    run_due_tasks()

    assert ("import it alone" in upload.files.get(result="skipped").reason, pairs()) == (True, set())


def test_an_association_limits_polling_and_the_gauges(ann, cluster, send):
    token, beta = with_token("viewer", owner=ann), Cluster.objects.get(name="beta")
    calls = [f"/api/v1/{kind}/updates/" for kind in ("attempts", "incidents")]
    calls = [f"{call}?cursor={token.get(call).json()['cursor']}" for call in calls]
    now = (timezone.now() - at(0)) // timedelta(minutes=1)

    send(cluster, job(4, now - 60, user="cy", error="KeyError: 'a'") | job(5, now - 60, user="bob", account="vision"))
    send(beta, job(6, now - 60, user="cy", error="KeyError: 'b'"))

    attempts, incidents = (token.get(call).json()["results"] for call in calls)
    assert ([one["job"] for one in attempts], [one["cluster"] for one in incidents]) == (["4"], ["alpha"])
    assert set(re.findall('account="(.*?)",cluster="(.*?)"', token.get("/metrics").text)) == {("speech", "alpha")}
