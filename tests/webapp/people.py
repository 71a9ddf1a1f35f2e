from django.test import Client

from webapp.accounts.models import User
from webapp.accounts.tokens import create_token

PASSWORD = "correct horse battery"


def person(role="admin", name=None, password=None, **fields):
    user = User(username=name or f"{role}-{User.objects.count()}", role=role, **fields)
    user.set_password(password)
    user.save()
    return user


def signed_in(role="admin", **fields):
    client = Client()
    client.force_login(person(role, **fields))
    return client


def bearing(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


def with_token(role, cluster=None, **limits):
    return bearing(create_token(f"a-{role}", role, cluster, **limits)[1])


def follow_link(client, link):
    """What the page's script and its button do."""
    address, _, secret = link.partition("#")
    return client.post(address, {"link": secret})


def jobs_seen(client, **request):
    answer = client.get("/api/v1/attempts/", **request)
    return sorted(row["job"] for row in answer.json()["results"]) if answer.status_code == 200 else answer.status_code
