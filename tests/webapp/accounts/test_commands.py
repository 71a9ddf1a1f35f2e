import pytest
from click.testing import CliRunner

from tests.webapp.people import bearing, follow_link
from webapp.accounts.models import Token
from webapp.accounts.tokens import issue_probe_token
from webapp.cli.main import main

pytestmark = pytest.mark.django_db


def run(line):
    return CliRunner().invoke(main, line.split())


def test_token_create_prints_the_token_alone_and_revoke_ends_it():
    (secret,) = run("token create ci --role admin").stdout.splitlines()

    assert bearing(secret).get("/api/v1/tokens/").status_code == 200
    assert run("token list").stdout.startswith(f"ci\tadmin\t-\t{secret[:9]}\t")
    run("token revoke ci")
    assert bearing(secret).get("/api/v1/tokens/").status_code == 401


def test_an_ingest_token_makes_its_cluster():
    run("token create collector --role ingest --cluster beta")

    assert Token.objects.get().cluster.name == "beta"


def test_user_create_and_user_link_print_links_that_work(client):
    assert (
        follow_link(client, run("user create oncall --role reviewer --url http://testserver").stdout.strip()).url == "/"
    )
    assert follow_link(client, run("user link oncall --url http://testserver").stdout.strip()).url == "/"
    assert run("user list").stdout == "oncall\treviewer\tactive\n"


def test_a_link_uses_the_sites_public_address(settings):
    settings.BASE_URL = "https://firstfault.example"

    assert run("user create oncall --role viewer").stdout.startswith("https://firstfault.example/sign-in/")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("token create ci --role ingest", "writes to one cluster"),
        ("token create ci --role ingest --cluster a/b", "A cluster's name"),
        ("token revoke ci", "No token named 'ci'"),
        ("user create a/b --role viewer", "valid username"),
        ("user create oncall --role admin --slurm-user u1", "Only a viewer"),
        ("user link nobody", "Nobody named 'nobody'"),
    ],
)
def test_a_mistake_is_explained(line, complaint):
    result = run(line)

    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr


def test_token_list_leaves_out_the_tokens_that_are_issued_to_every_job(cluster):
    issue_probe_token(cluster, "7")

    assert run("token list").stdout == ""
