"""The collector talks to the server that it was given, and to no other. Both here are stand-ins on loopback."""

import json

import pytest
from click.testing import CliRunner

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from tests.ingest.collectors.kubernetes.lab import kubeconfig
from tests.ingest.sources.stand_ins import StandIn
from webapp.cli.collect import collect_kubernetes


@pytest.fixture
def servers():
    with StandIn() as given, StandIn() as other:
        yield given, other
        given.shutdown()
        other.shutdown()


def write(folder, cluster):
    (path := folder / "kubeconfig").write_text(json.dumps(kubeconfig(cluster, "its-token")))
    return path


def test_neither_a_redirect_nor_the_environments_proxy_is_followed(servers, tmp_path, monkeypatch):
    given, other = servers
    given.refusal = lambda _: (307, "", ("Location", other.url))
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.setenv(name, other.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    with pytest.raises(KubernetesError, match="answered 307"):
        KubernetesClient(write(tmp_path, {"server": given.url})).get("/api/v1/nodes", {})

    assert ([headers["Authorization"] for headers, _ in given.requests], other.requests) == (["Bearer its-token"], [])


def test_a_kubeconfig_with_no_server_does_not_fall_back_on_a_default(tmp_path):
    with pytest.raises(KubernetesError, match="names no server"):
        KubernetesClient(write(tmp_path, {}))


def test_a_broken_kubeconfig_is_not_quoted(tmp_path):
    (path := tmp_path / "kubeconfig").write_text("token: [its-token")

    with pytest.raises(KubernetesError, match=r"It is not a valid kubeconfig\.$"):
        KubernetesClient(path)


def test_the_command_must_be_told_which_cluster(servers, tmp_path, monkeypatch):
    given, other = servers
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path, {"server": other.url})))

    result = CliRunner().invoke(collect_kubernetes, ["--server", given.url, "--cluster", "a", "--once"])

    assert (result.exit_code, other.requests) == (2, [])
    assert "either --kubeconfig FILE, or --in-cluster" in result.output
