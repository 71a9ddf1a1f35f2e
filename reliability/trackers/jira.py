"""Jira Cloud and Jira Data Center. Both list issues only through a search index, which lags."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any

from django.utils import timezone
from msgspec import Meta, Struct, field

from reliability.models import Ticket
from reliability.tickets.markup import TicketBlock, jira_of
from reliability.trackers.adf import AdfNode, as_adf
from reliability.trackers.client import PAGE_SIZE, Issue, TrackerClient, TrackerError

DEFAULT_ISSUE_TYPE = "Task"
PERMISSIONS = {
    "BROWSE_PROJECTS": "browse the project",
    "CREATE_ISSUES": "create issues",
    "ADD_COMMENTS": "add comments",
    "TRANSITION_ISSUES": "transition issues",
}
# Issues that were deleted or are hidden leave gaps in a project's numbers. A longer gap is taken for the end.
LONGEST_GAP = 20
_NOT_FIXED = re.compile(r"won.?t|cancel|declin|reject|duplicate|cannot|invalid|abandon|obsolete", re.IGNORECASE)


class _Named(Struct):
    name: str = ""
    id: str = ""


class _Category(Struct):
    key: str = ""


class _Status(_Named, rename="camel"):
    status_category: _Category = field(default_factory=_Category)

    @property
    def is_done(self) -> bool:
        return self.status_category.key == "done"


class _Fields(Struct):
    status: _Status = field(default_factory=_Status)
    description: Any = None


class _Issue(Struct):
    id: Annotated[str, Meta(pattern=r"^[0-9]{1,20}\Z")]
    key: Annotated[str, Meta(pattern=r"^\w{1,255}-[0-9]{1,15}\Z")]
    fields: _Fields = field(default_factory=_Fields)


class _Found(Struct, rename="camel"):
    issues: list[_Issue]
    next_page_token: str | None = None
    total: int = 0


class _Comment(Struct):
    id: str
    body: Any = None


class _Comments(Struct):
    comments: list[_Comment]
    total: int


class _ScreenField(Struct, rename="camel"):
    required: bool = False
    has_default_value: bool = False
    allowed_values: list[Any] = []


class _Transition(Struct):
    id: str
    to: _Status
    name: str = ""
    fields: dict[str, _ScreenField] = {}

    @property
    def required(self) -> set[str]:
        return {name for name, one in self.fields.items() if one.required and not one.has_default_value}


class _Transitions(Struct):
    transitions: list[_Transition]


class _Project(Struct, rename="camel"):
    issue_types: list[_Named]


class _Permission(Struct, rename="camel"):
    have_permission: bool = False


class _Permissions(Struct):
    permissions: dict[str, _Permission]


class Jira(TrackerClient):
    @abstractmethod
    def search(self, jql: str, fields: str, page_size: int) -> Iterator[_Issue]: ...

    @property
    def issue_type(self) -> str:
        return self.tracker.issue_type or DEFAULT_ISSUE_TYPE

    def check(self) -> str:
        types = [one.name for one in self._project().issue_types]
        if self.issue_type not in types:
            raise TrackerError(
                self._shown(f"The project has no issue type {self.issue_type}. It has {', '.join(types)}") + "."
            )
        held = self._permissions()
        if lacking := [words for name, words in PERMISSIONS.items() if name in held and not held[name].have_permission]:
            raise TrackerError(f"The token's account may not {' or '.join(lacking)}.")
        return ""

    def create(self, title: str, body: Any) -> Issue:
        fields = {"project": {"key": self.tracker.project}, "issuetype": {"name": self.issue_type}}
        # Jira refuses a field that is not on the project's screen, even an empty one.
        labels = {"labels": self.tracker.labels} if self.tracker.labels else {}
        own = {**self.tracker.extra_fields, **fields, **labels, "summary": title, "description": body}
        return self._plain(self.change("POST", "issue", {"fields": own}, _Issue))

    def read(self, ticket: Ticket) -> Issue:
        return self._read(ticket.remote_id)

    def newest_first(self, page_size: int = PAGE_SIZE) -> Iterator[Issue]:
        jql = f'project = "{self.tracker.project}" ORDER BY key DESC'
        return map(self._plain, self.search(jql, "status,description", page_size))

    def changed_since(self, since: datetime) -> Iterator[Issue]:
        # A date would be read in the account's own time zone.
        minutes = math.ceil((timezone.now() - since).total_seconds() / 60)
        jql = f'project = "{self.tracker.project}" AND updated >= "-{minutes}m" ORDER BY key DESC'
        return map(self._plain, self.search(jql, "status", PAGE_SIZE))

    def issues_after(self, number: int) -> Iterator[Issue]:
        """Reading an issue by its key does not use the index, so each number that the search lacks is read."""
        self._project()  # or an account that has lost its access would find nothing
        indexed = set()
        for issue in super().issues_after(number):
            indexed.add(issue.number)
            yield issue
        last = max(indexed, default=number)
        while (number := number + 1) <= last + LONGEST_GAP:
            try:
                if number not in indexed:
                    yield self._read(f"{self.tracker.project}-{number}")
                    last = max(last, number)
            except TrackerError as error:
                if error.temporary or error.status not in (403, 404):
                    raise

    def set_closed(self, issue_id: str, closed: bool, *, fixed: bool) -> None:
        path = f"issue/{issue_id}/transitions"
        offered = self.get(path, _Transitions, expand="transitions.fields").transitions
        if not (fitting := [one for one in offered if one.to.is_done == closed]):
            verb = "close" if closed else "reopen"
            raise TrackerError(f"Its workflow offers no step that would {verb} the ticket. Do that in Jira.")

        def misfit(name: str) -> bool:
            return closed and bool(_NOT_FIXED.search(name)) == fixed

        chosen = min(fitting, key=lambda one: (misfit(f"{one.name} {one.to.name}"), len(one.required - {"resolution"})))
        body: dict[str, Any] = {"transition": {"id": chosen.id}}
        resolutions = chosen.fields.get("resolution", _ScreenField()).allowed_values
        if closed and (named := [one for one in resolutions if isinstance(one, dict) and "id" in one]):
            body["fields"] = {"resolution": {"id": min(named, key=lambda one: misfit(str(one.get("name"))))["id"]}}
        self.change("POST", path, body, dict[str, Any])

    def comment(self, issue_id: str, body: Any) -> None:
        self.change("POST", f"issue/{issue_id}/comment", {"body": body}, _Comment)

    def comments(self, issue_id: str) -> Iterator[str]:
        start = 0
        for _ in self.page_numbers():
            page = self.get(f"issue/{issue_id}/comment", _Comments, startAt=start, maxResults=PAGE_SIZE)
            yield from (str(comment.body) for comment in page.comments)
            if not page.comments or (start := start + len(page.comments)) >= page.total:
                return

    def _project(self) -> _Project:
        return self.get(f"project/{self.tracker.project}", _Project)

    def _permissions(self, **query: str) -> dict[str, _Permission]:
        return self.get("mypermissions", _Permissions, projectKey=self.tracker.project, **query).permissions

    def _read(self, id_or_key: str) -> Issue:
        return self._plain(self.get(f"issue/{id_or_key}", _Issue, fields="status,description"))

    def _plain(self, issue: _Issue) -> Issue:
        number, url = int(issue.key.rpartition("-")[2]), f"{self.tracker.url}/browse/{issue.key}"
        return Issue(issue.id, number, issue.key, url, issue.fields.status.is_done, str(issue.fields.description or ""))


class JiraCloud(Jira):
    def api_url(self) -> str:
        return f"{self.tracker.url}/rest/api/3"

    def write(self, blocks: Sequence[TicketBlock]) -> AdfNode:
        return as_adf(blocks)

    def search(self, jql: str, fields: str, page_size: int) -> Iterator[_Issue]:
        following: dict[str, str] = {}
        for _ in self.page_numbers():
            page = self.get("search/jql", _Found, jql=jql, fields=f"key,{fields}", maxResults=page_size, **following)
            yield from page.issues
            if not page.next_page_token:
                return
            following = {"nextPageToken": page.next_page_token}

    def _permissions(self, **query: str) -> dict[str, _Permission]:
        return super()._permissions(permissions=",".join(PERMISSIONS))


class JiraDataCenter(Jira):
    def api_url(self) -> str:
        return f"{self.tracker.url}/rest/api/2"

    def write(self, blocks: Sequence[TicketBlock]) -> str:
        return "\n\n".join(filter(None, map(jira_of, blocks)))

    def search(self, jql: str, fields: str, page_size: int) -> Iterator[_Issue]:
        start = 0
        for _ in self.page_numbers():
            page = self.get("search", _Found, jql=jql, fields=fields, startAt=start, maxResults=page_size)
            yield from page.issues
            if not page.issues or (start := start + len(page.issues)) >= page.total:
                return
