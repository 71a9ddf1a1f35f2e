from functools import cache, partial

import httpx
from click.testing import CliRunner
from django.test import Client

from ingest.collectors.loop import ServerClient
from ingest.outbox.inline import run_due_tasks
from webapp.accounts.tokens import create_token
from webapp.cli.main import main


def run(*words, **options):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)


def folder_of(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def against_the_api(cluster, monkeypatch):
    def answer(request):
        headers = {name: value for name, value in request.headers.items() if name.startswith(("auth", "content-enc"))}
        path = request.url.raw_path.decode()
        given = Client().generic(request.method, path, request.content, "application/json", headers=headers)
        return httpx.Response(given.status_code, content=given.content)

    @cache
    def token(role):
        return create_token(role, role, cluster if role == "ingest" else None)[1]

    def command(*words, role="ingest"):
        settings = {"SERVER": "http://testserver", "CLUSTER": cluster.name, "TOKEN": token(role)}
        result = run(*words, env={f"FIRSTFAULT_{name}": value for name, value in settings.items()})
        run_due_tasks()
        return result

    monkeypatch.setattr("webapp.cli.server.ServerClient", partial(ServerClient, transport=httpx.MockTransport(answer)))
    return command
