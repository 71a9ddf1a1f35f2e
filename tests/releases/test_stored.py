"""What a release stored opens, whole, in this version."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import psycopg
import pytest

from tests.releases.answers import WEEK, answer_to, differences
from tests.releases.reopened import Reopened
from tests.releases.sequel import PASSWORD, PERSON, beats, piece
from tests.services.site import wait_for

XID = "2026-03-06T23:59:00+00:00 gpu-01 kernel: NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus.\n"
SQLITE_SCHEMA = "SELECT tbl_name, coalesce(sql, '') FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'"
POSTGRESQL_SCHEMA = """
    SELECT table_name::text,
        concat_ws(' ', column_name, udt_name, character_maximum_length, is_nullable, is_identity, column_default)
    FROM information_schema.columns WHERE table_schema = 'public'
        AND table_name <> 'auth_group_permissions' -- unused, and Django's own migration gives it a wider id
    UNION ALL SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT conrelid::regclass::text, pg_get_constraintdef(oid)
    FROM pg_constraint WHERE connamespace = 'public'::regnamespace
"""
DERIVED_NAME = re.compile(r"\b\w+_([0-9a-f]{8}(_like|_uniq)?|pkey|key)\b(?=\"? ON )")
# By release, the answers that have been mended since.
EXCUSED = {
    "0.1.0": [
        # An incident's `action` now follows its repair and its status, where it used to go on saying "Drain".
        r"incidents/.* \.action: was ",
        # A run that shows no save now gets advice, or a reason that says what is missing.
        r"runs/\d+/ \.(checkpoint_advice: was None|no_advice_because: was 'No checkpoint was seen)",
    ],
}


@pytest.fixture
def old(site, release):
    reopened = Reopened(site, release)
    reopened.serve()
    return reopened


@pytest.fixture
def answers(release):
    return json.loads((release / "answers.json").read_text())


def test_the_api_gives_the_same_answers_and_the_pages_show_them(old, answers, release):
    found = [line for at, was in answers.items() for line in differences(was, answer_to(old.api.get, at), at)]
    found = [line for line in found if not any(re.match(one, line) for one in EXCUSED.get(release.name, ()))]
    assert not found, "\n".join(found)
    lost = answers[f"reliability/?cluster=alpha&{WEEK}&by=account"]["gpu_hours_lost"]["jobs"]
    assert old.get(f"losses/?cluster=alpha&{WEEK}")["total"]["gpu_hours"] == pytest.approx(lost)

    assert old.get("search/?cluster=alpha&q=fallen+off+the+bus")["results"]

    with old.visitor() as browser:
        token = browser.get("/sign-in/").cookies["csrftoken"]
        form = {"username": PERSON, "password": PASSWORD, "csrfmiddlewaretoken": token}
        assert browser.post("/sign-in/", data=form).status_code == 302
        lists = {"jobs": "attempts/", "incidents": "incidents/?status=all", "nodes": "nodes/", "reports": "reports/"}
        addresses = [f"/{page}/{row['id']}/" for page, call in lists.items() for row in answers[call]["results"]]
        addresses += [f"/{address}" for address in answers if address.startswith("logs/") and address.count("/") == 2]
        addresses += ["/", "/reliability/", "/outages/", "/feeds/", "/audit/", *(f"/{page}/" for page in lists)]
        shown = "".join(browser.get(address).raise_for_status().text for address in addresses)
    written = ["This line outlasts its file.", "A shard was lost.", "A note on this node", "Watch it for a week."]
    assert [words for words in (*written, "but for one tray", "leak detected in tray 3") if words not in shown] == []


def test_all_that_was_under_way_goes_on_and_more_can_be_imported(old, release, tmp_path):
    followed, last_line = old.client["followed"], "KeyError: 'position_ids'\n"
    parcel = {"status": {"kind": "slurm"}, "load": {"pieces": [piece(len(followed), last_line)]}}
    assert old.post("clusters/alpha/feeds/slurm/", parcel, "collector")["offsets"] == {}
    assert old.post("heartbeats/", beats(3), "probe")["good_checkpoint"] == {"step": 10, "name": "/ckpt/10"}
    collector = {"Authorization": f"Bearer {old.client['collector']}"}
    session = old.api.get(f"/v2/attributor/{old.client['session']}/attribution", headers=collector)
    assert "xid.149" in session.raise_for_status().text

    old.work()

    wait_for(lambda: old.get(f"uploads/{old.client['upload']}/")["status"] == "done")
    assert old.attempt(12)["verdict"]["sub_domain"] == "application"
    log = wait_for(lambda: old.attempt(10)["logs"].get("slurm-10.out"))
    wait_for(lambda: old.api.get(f"/api/v1/logs/{log}/content/").text == followed + last_line)
    if release.name != "0.1.0":  # it had no saved rules
        wait_for(lambda: old.get(f"attempts/{old.client['awaits_a_rule']}/")["verdict"]["sub_domain"] == "ambiguous")

    late = tmp_path / "late"
    late.mkdir()
    (late / "messages").write_text(XID)
    (late / "jobs.csv").write_text("job,state,end,nodes\n900,COMPLETED,2026-03-08T12:00:00Z,gpu-01\n")
    before = old.attempt(7)
    old.run("import", late, "--cluster", "alpha")
    assert old.attempt(900)["outcome"] == "completed"
    assert (old.attempt(7)["id"], old.attempt(7)["diagnosis"]["suspect_nodes"]) == (before["id"], ["gpu-01"])
    assert old.api.get("/healthz").json()["work"]["failed"] == 0


def test_deriving_everything_again_keeps_what_people_and_the_sites_rules_said(old, answers):
    old.run("rules", "check")
    old.run("rediagnose", "--cluster", "alpha")
    old.run("rebuild", "--cluster", "alpha")

    verdicts = {job: old.attempt(job)["verdict"] for job in (1, 5, 6)}
    were = {row["job"]: row["verdict"] for row in answers["attempts/"]["results"] if row["cluster"] == "alpha"}
    assert [line for job, now in verdicts.items() for line in differences(were[str(job)], now, job)] == []
    assert old.attempt(5)["diagnosis"]["cause"] == "coolant_leak"
    assert old.attempt(6)["incident"] == old.attempt(7)["incident"]
    figures = f"reliability/?cluster=alpha&{WEEK}&by=account"
    assert list(differences(answers[figures]["goodput"]["ratio"], old.get(figures)["goodput"]["ratio"], "")) == []


def test_its_tables_become_those_of_a_new_database(site, copy, release):
    """A new database is made from the models, so this fails if the migrations lead anywhere else."""
    assert copy.run("user", "list").returncode == 0

    Reopened(site, release).run("user", "list")

    upgraded, new = _schema(site), _schema(copy)
    assert (list(upgraded - new), list(new - upgraded)) == ([], [])


def _schema(site):
    """Without the order of columns, and without the names that Django derives from a table's first name."""
    if url := site.env.get("FIRSTFAULT_DATABASE_URL"):
        database, query = psycopg.connect(url), POSTGRESQL_SCHEMA
    else:
        database, query = sqlite3.connect(site.folder / "data/firstfault.sqlite3"), SQLITE_SCHEMA
    with closing(database):
        rows = [(table, DERIVED_NAME.sub("", sql)) for table, sql in database.execute(query)]
        rows += database.execute("SELECT app, name FROM django_migrations")
    return Counter((table, " ".join(sorted(re.split(r"[(), ]+", sql)))) for table, sql in rows)
