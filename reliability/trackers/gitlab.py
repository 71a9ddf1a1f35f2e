"""GitLab's issues, on gitlab.com or a site's own server. Its lists, unlike its search, have no index that lags."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from attribution.render.markdown import without_references
from reliability.models import Ticket, Tracker
from reliability.tickets.markup import TicketBlock
from reliability.trackers.client import PAGE_SIZE, PUBLIC, Issue, TrackerClient, TrackerError
from reliability.trackers.markdown import inert_markdown


class _Project(Struct):
    id: int
    visibility: str = ""
    issues_access_level: str = "enabled"
    archived: bool = False


class _Note(Struct):
    id: int
    body: str


class _Issue(Struct):
    iid: int
    web_url: str
    state: str
    description: str | None = None
    moved_to_id: int | None = None

    def plain(self) -> Issue:
        text = self.description or ""
        return Issue(str(self.iid), self.iid, f"#{self.iid}", self.web_url, self.state == "closed", text)


class GitLab(TrackerClient):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._project = f"projects/{quote(tracker.project, safe='')}"
        self._issues = f"{self._project}/issues"

    def api_url(self) -> str:
        return f"{self.tracker.url.removesuffix('/api/v4')}/api/v4"

    def check(self) -> str:
        project = self.get(self._project, _Project)
        if project.archived or project.issues_access_level == "disabled":
            raise TrackerError("The project is archived, or its issues are switched off.")
        return PUBLIC if (project.visibility, project.issues_access_level) == ("public", "enabled") else ""

    def write(self, blocks: Sequence[TicketBlock]) -> str:
        return inert_markdown(blocks)

    def write_title(self, title: str) -> str:
        return without_references(title)

    def create(self, title: str, body: Any) -> Issue:
        fields = {"title": title, "description": body, "labels": ",".join(self.tracker.labels)}
        return self.change("POST", self._issues, fields, _Issue).plain()

    def read(self, ticket: Ticket) -> Issue:
        issue = self.get(f"{self._issues}/{ticket.remote_id}", _Issue)
        if issue.moved_to_id:  # moving closes the original, which says nothing about the fault
            raise TrackerError("The ticket was moved to another project. Stop following it, and link the new one.")
        return issue.plain()

    def newest_first(self, page_size: int = PAGE_SIZE) -> Iterator[Issue]:
        return self._listed(order_by="created_at", per_page=page_size)

    def changed_since(self, since: datetime) -> Iterator[Issue]:
        after = f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return self._listed(order_by="updated_at", updated_after=after, per_page=PAGE_SIZE)

    def set_closed(self, issue_id: str, closed: bool, *, fixed: bool) -> None:
        self.change("PUT", f"{self._issues}/{issue_id}", {"state_event": "close" if closed else "reopen"}, _Issue)

    def comment(self, issue_id: str, body: Any) -> None:
        self.change("POST", f"{self._issues}/{issue_id}/notes", {"body": body}, _Note)

    def comments(self, issue_id: str) -> Iterator[str]:
        notes = self.linked_pages(f"{self._issues}/{issue_id}/notes", list[_Note], per_page=PAGE_SIZE)
        return (note.body for note in notes)

    def _listed(self, **query: str | int) -> Iterator[Issue]:
        return map(_Issue.plain, self.linked_pages(self._issues, list[_Issue], scope="all", sort="desc", **query))
