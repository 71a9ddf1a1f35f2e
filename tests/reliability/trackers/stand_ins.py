"""Stand-ins for Jira Cloud, Jira Data Center, GitHub and GitLab on loopback, written from their API references.

    python tests/reliability/trackers/stand_ins.py github [PORT]

That prints the settings to POST to /api/v1/trackers/. GET /_issues then lists what the stand-in holds, POST
/_issues/NUMBER/close or /reopen acts as a person would, and POST /_lose loses the answer to the next write.
"""

import base64
import json
import re
import sys
import threading
import time
from dataclasses import asdict, dataclass, field
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN, EMAIL = "an-invented-token", "bot@example.org"
KINDS = ("jira_cloud", "jira_data_center", "github", "gitlab")
LOSE = "lose"  # as a fault: do the write, and hang up without an answer


@dataclass
class Issue:
    number: int
    title: str
    body: object = ""
    closed: bool = False
    reason: str = ""
    indexed: bool = True
    deleted: bool = False
    updated: float = field(default_factory=lambda: time.time())
    comments: list = field(default_factory=list)

    def set_closed(self, closed, reason=""):
        self.closed, self.reason, self.updated = closed, reason, time.time()


class RefusalError(Exception):
    """Its arguments are the answer: a status, a body, and perhaps headers."""


class StandIn(ThreadingHTTPServer):
    page_size = 100  # a server may give fewer than it is asked for
    project, root, limit = "ops/gpu", "", 0

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.issues, self.requests, self.lock = [], [], threading.Lock()
        self.faults = []  # one for each of the next writes: LOSE, or an answer to give instead of writing
        self.token, self.lagging, self.public = TOKEN, False, False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def settings(self):
        return {"name": "Ops", "kind": self.kind, "url": self.url, "project": self.project, "secret": TOKEN}

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def add(self, title, body=""):
        if not 0 < len(title.encode("utf-16-le")) // 2 <= 255 or "\n" in title:
            raise RefusalError(*self.invalid("title", "is too long (maximum is 255 characters)"))
        self.issues.append(Issue(len(self.issues) + 1, title, self.text(body), indexed=not self.lagging))
        return self.issues[-1]

    def text(self, body):
        if len(body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)) > self.limit:
            raise RefusalError(*self.invalid("body", f"is too long (maximum is {self.limit} characters)"))
        return body

    def find(self, number):
        if not 0 < int(number) <= len(self.issues) or self.issues[int(number) - 1].deleted:
            raise RefusalError(*self.error(404, "Not Found"))
        return self.issues[int(number) - 1]

    def error(self, status, message):
        return status, {"message": message}

    def answer(self, method, path, query, body, authorization):
        if authorization != self.authorization():
            return self.stranger(path, authorization)
        for (verb, pattern), act in self.routes().items():
            if verb == method and (found := re.fullmatch(self.root + pattern, path)):
                return act(*found.groups(), query if method == "GET" else body)
        return self.error(404, "Not Found")

    def authorization(self):
        return f"Bearer {self.token}"

    def stranger(self, path, authorization):
        return self.error(401, f"Bad credentials: {authorization}")

    def linked(self, rows, query):
        """The link names another server, as it does behind a proxy that is set up wrongly."""
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 20)), self.page_size)
        link = f'<http://127.0.0.1:1/elsewhere?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return 200, rows[(page - 1) * size : page * size], {"Link": link} if page * size < len(rows) else {}

    def newest(self, since):
        earliest = datetime.fromisoformat(since).timestamp() if since else 0
        return [one for one in reversed(self.issues) if one.updated >= earliest and not one.deleted]

    def comment(self, number, body):
        self.find(number).comments.append(self.text(body["body"]))
        return 201, self.comments(number)[-1]

    def comments(self, number):
        return [{"id": n, "body": body} for n, body in enumerate(self.find(number).comments, 1)]


class GitHub(StandIn):
    kind, root, limit = "github", "/api/v3/repos/ops/gpu", 65_536

    def routes(self):
        return {
            ("GET", ""): lambda _: (200, {"private": not self.public, "has_issues": True, "archived": False}),
            ("GET", "/issues"): self.listed,
            ("POST", "/issues"): lambda body: (201, self.shown(self.add(body["title"], body["body"]))),
            ("GET", r"/issues/(\d+)"): lambda number, _: (200, self.shown(self.find(number))),
            ("PATCH", r"/issues/(\d+)"): self.update,
            ("GET", r"/issues/(\d+)/comments"): lambda number, query: self.linked(self.comments(number), query),
            ("POST", r"/issues/(\d+)/comments"): self.comment,
        }

    def listed(self, query):
        found = [one for one in self.newest(query.get("since")) if query.get("state") == "all" or not one.closed]
        return self.linked(list(map(self.shown, found)), query)

    def update(self, number, body):
        self.find(number).set_closed(body["state"] == "closed", body["state_reason"])
        return 200, self.shown(self.find(number))

    def shown(self, issue):
        url, state = f"{self.url}/ops/gpu/issues/{issue.number}", "closed" if issue.closed else "open"
        return {"number": issue.number, "html_url": url, "state": state, "body": issue.body or None}

    def invalid(self, name, message):
        error = {"resource": "Issue", "code": "custom", "field": name, "message": f"{name} {message}"}
        return 422, {"message": "Validation Failed", "errors": [error]}


class GitLab(StandIn):
    kind, root, limit = "gitlab", "/api/v4/projects/ops%2Fgpu", 1_048_576

    def routes(self):
        return {
            ("GET", ""): lambda _: (200, {"id": 7, "visibility": "public" if self.public else "private"}),
            ("GET", "/issues"): self.listed,
            ("POST", "/issues"): lambda body: (201, self.shown(self.add(body["title"], body["description"]))),
            ("GET", r"/issues/(\d+)"): lambda number, _: (200, self.shown(self.find(number))),
            ("PUT", r"/issues/(\d+)"): self.update,
            ("GET", r"/issues/(\d+)/notes"): lambda number, query: self.linked(self.comments(number)[::-1], query),
            ("POST", r"/issues/(\d+)/notes"): self.comment,
        }

    def listed(self, query):
        return self.linked(list(map(self.shown, self.newest(query.get("updated_after")))), query)

    def update(self, number, body):
        self.find(number).set_closed({"close": True, "reopen": False}[body["state_event"]])
        return 200, self.shown(self.find(number))

    def shown(self, issue):
        url, state = f"{self.url}/ops/gpu/-/issues/{issue.number}", "closed" if issue.closed else "opened"
        return {
            "id": 900 + issue.number,
            "iid": issue.number,
            "web_url": url,
            "state": state,
            "description": issue.body,
            "moved_to_id": 5000 if issue.reason == "moved" else None,
        }

    def invalid(self, name, message):
        return 400, {"message": {name: [message]}}


class JiraDataCenter(StandIn):
    """While it is `lagging`, new issues stay out of the search. Its workflow needs a resolution to close an issue."""

    kind, root, limit, project = "jira_data_center", "/rest/api/2", 32_767, "OPS"
    search_path, markup, first_id = "/search", str, 10_000
    resolutions = {"1": "Won't Do", "2": "Fixed"}
    can_close, required = True, ()

    def routes(self):
        permissions = {"permissions": {"CREATE_ISSUES": {"havePermission": True}}}
        return {
            ("GET", "/project/OPS"): lambda _: (200, {"key": "OPS", "issueTypes": [{"id": "3", "name": "Task"}]}),
            ("GET", "/mypermissions"): lambda _: (200, permissions),
            ("GET", self.search_path): self.search,
            ("POST", "/issue"): self.create,
            ("GET", r"/issue/([\w-]+)"): lambda key, query: (200, self.shown(self.find(key), query)),
            ("GET", r"/issue/(\d+)/transitions"): lambda key, _: (200, {"transitions": self.transitions(key)}),
            ("POST", r"/issue/(\d+)/transitions"): self.transition,
            ("GET", r"/issue/(\d+)/comment"): lambda key, query: self.counted("comments", self.comments(key), query),
            ("POST", r"/issue/(\d+)/comment"): self.comment,
        }

    def find(self, key):
        return super().find(key.removeprefix("OPS-") if key.startswith("OPS-") else int(key) - self.first_id)

    def text(self, body):
        if body and not isinstance(body, self.markup):
            raise RefusalError(*self.invalid("description", "Operation value is in the wrong format"))
        return super().text(body)

    def comments(self, key):
        return [comment | {"id": str(comment["id"])} for comment in super().comments(key)]

    def create(self, body):
        fields = body["fields"]
        if fields["issuetype"] != {"name": "Task"} or fields["project"] != {"key": "OPS"}:
            return self.invalid("issuetype", "Specify a valid issue type")
        if missing := [name for name in self.required if name not in fields]:
            return self.invalid(missing[0], "It is required.")
        made = self.shown(self.add(fields["summary"], fields["description"]), {})
        return 201, {"id": made["id"], "key": made["key"]}

    def matching(self, query):
        jql = re.fullmatch(r'project = "OPS"(?: AND updated >= "-(\d+)m")? ORDER BY key DESC', query["jql"])
        if not jql:
            raise RefusalError(*self.error(400, "Error in the JQL Query"))
        earliest = time.time() - 60 * int(jql[1]) if jql[1] else 0
        return [self.shown(one, query) for one in self.newest("") if one.indexed and one.updated >= earliest]

    def search(self, query):
        return self.counted("issues", self.matching(query), query)

    def counted(self, name, rows, query):
        start, size = int(query.get("startAt", 0)), min(int(query.get("maxResults", 50)), self.page_size)
        return 200, {name: rows[start : start + size], "startAt": start, "maxResults": size, "total": len(rows)}

    def transitions(self, key):
        if self.find(key).closed:
            return [{"id": "11", "name": "Reopen", "to": self.status("To Do", "new")}]
        allowed = [{"id": pk, "name": name} for pk, name in self.resolutions.items()]
        screen = {"resolution": {"required": True, "hasDefaultValue": False, "allowedValues": allowed}}
        closing = [{"id": "31", "name": "Resolve", "to": self.status("Done", "done"), "fields": screen}]
        return [{"id": "21", "name": "Start", "to": self.status("Begun", "indeterminate")}, *closing * self.can_close]

    def transition(self, key, body):
        chosen, resolution = body["transition"]["id"], body.get("fields", {}).get("resolution", {}).get("id")
        if chosen not in [one["id"] for one in self.transitions(key)] or (chosen == "31") != bool(resolution):
            return self.invalid("resolution", "The transition is not valid")
        self.find(key).set_closed(chosen == "31", self.resolutions.get(resolution, ""))
        return 204, None

    def status(self, name, category):
        return {"name": name, "statusCategory": {"key": category}}

    def shown(self, issue, query):
        status = self.status(*(("Done", "done") if issue.closed else ("To Do", "new")))
        every, asked = {"status": status, "description": issue.body or None}, query.get("fields", "").split(",")
        fields = {name: value for name, value in every.items() if name in asked}
        return {"id": str(self.first_id + issue.number), "key": f"OPS-{issue.number}", "fields": fields}

    def error(self, status, message):
        return status, {"errorMessages": [message], "errors": {}}

    def invalid(self, name, message):
        return 400, {"errorMessages": [], "errors": {name: message}}


class JiraCloud(JiraDataCenter):
    kind, root, search_path, markup = "jira_cloud", "/rest/api/3", "/search/jql", dict

    @property
    def settings(self):
        return super().settings | {"username": EMAIL}

    def authorization(self):
        return f"Basic {base64.b64encode(f'{EMAIL}:{self.token}'.encode()).decode()}"

    def stranger(self, path, authorization):
        answer = (200, {"issues": []}) if path.endswith(self.search_path) else self.error(404, "Not Found")
        return *answer, {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"}

    def search(self, query):
        _, page = self.counted("issues", self.matching(query), query | {"startAt": query.get("nextPageToken", 0)})
        end = page["startAt"] + page["maxResults"]
        following = {"nextPageToken": str(end)} if end < page["total"] else {}
        return 200, {"issues": page["issues"], "isLast": not following, **following}


STAND_INS = {one.kind: one for one in (JiraCloud, JiraDataCenter, GitHub, GitLab)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        with server.lock:
            if url.path.startswith("/_"):
                return self.reply(200, self.control(url.path))
            query = dict(parse_qsl(url.query))
            server.requests.append((self.command, url.path, query, body))
            fault = server.faults.pop(0) if self.command != "GET" and server.faults else None
            if fault not in (None, LOSE):
                return self.reply(*fault)
            try:
                answer = server.answer(self.command, url.path, query, body, self.headers["Authorization"])
            except RefusalError as refusal:
                answer = refusal.args
        return None if fault else self.reply(*answer)

    do_POST = do_PUT = do_PATCH = do_GET

    def control(self, path):
        if found := re.fullmatch(r"/_issues/(\d+)/(close|reopen)", path):
            self.server.issues[int(found[1]) - 1].set_closed(found[2] == "close")
        if path == "/_lose":
            self.server.faults.append(LOSE)
        return list(map(asdict, self.server.issues))

    def reply(self, status, body, headers=None):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    stand_in = STAND_INS[sys.argv[1]](*map(int, sys.argv[2:]))
    print(json.dumps(stand_in.settings), flush=True)
    stand_in.serve_forever()
