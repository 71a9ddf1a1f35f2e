"""GitHub's issues, on github.com or an Enterprise Server. Its lists, unlike its search, have no index that lags."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import httpx
from msgspec import Struct

from attribution.render.markdown import without_references
from reliability.models import Ticket, Tracker
from reliability.tickets.markup import TicketBlock
from reliability.trackers.client import PAGE_SIZE, PUBLIC, Issue, TrackerClient, TrackerError
from reliability.trackers.markdown import inert_markdown


class _Repository(Struct):
    private: bool
    has_issues: bool
    archived: bool = False


class _Comment(Struct):
    id: int
    body: str | None = None


class _Issue(Struct):
    number: int
    html_url: str
    state: str
    body: str | None = None

    def plain(self) -> Issue:
        number = self.number
        return Issue(str(number), number, f"#{number}", self.html_url, self.state == "closed", self.body or "")


class GitHub(TrackerClient):
    seconds_between_writes = 1.0  # as its guide to the secondary rate limits asks

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._http.headers.update({"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"})
        self._issues = f"repos/{tracker.project}/issues"

    def api_url(self) -> str:
        url = httpx.URL(self.tracker.url)
        if url.host == "github.com" or url.host.endswith(".ghe.com"):
            return f"https://api.{url.host.removeprefix('api.')}"
        return (
            self.tracker.url if url.host == "api.github.com" else f"{self.tracker.url.removesuffix('/api/v3')}/api/v3"
        )

    def check(self) -> str:
        repository = self.get(f"repos/{self.tracker.project}", _Repository)
        if repository.archived or not repository.has_issues:
            raise TrackerError("The repository is archived, or its issues are switched off.")
        return "" if repository.private else PUBLIC

    def write(self, blocks: Sequence[TicketBlock]) -> str:
        return inert_markdown(blocks)

    def write_title(self, title: str) -> str:
        return without_references(title)

    def create(self, title: str, body: Any) -> Issue:
        fields = {"title": title, "body": body, "labels": self.tracker.labels}
        return self.change("POST", self._issues, fields, _Issue).plain()

    def read(self, ticket: Ticket) -> Issue:
        return self.get(f"{self._issues}/{ticket.remote_id}", _Issue).plain()

    def newest_first(self, page_size: int = PAGE_SIZE) -> Iterator[Issue]:
        return self._listed(sort="created", per_page=page_size)

    def changed_since(self, since: datetime) -> Iterator[Issue]:
        return self._listed(sort="updated", since=f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}", per_page=PAGE_SIZE)

    def set_closed(self, issue_id: str, closed: bool, *, fixed: bool) -> None:
        reason = "reopened" if not closed else "completed" if fixed else "not_planned"
        fields = {"state": "closed" if closed else "open", "state_reason": reason}
        self.change("PATCH", f"{self._issues}/{issue_id}", fields, _Issue)

    def comment(self, issue_id: str, body: Any) -> None:
        self.change("POST", f"{self._issues}/{issue_id}/comments", {"body": body}, _Comment)

    def comments(self, issue_id: str) -> Iterator[str]:
        found = self.linked_pages(f"{self._issues}/{issue_id}/comments", list[_Comment], per_page=PAGE_SIZE)
        return (comment.body or "" for comment in found)

    def _listed(self, **query: str | int) -> Iterator[Issue]:
        """Pull requests are listed too. They share the issues' numbers, so they do no harm."""
        return map(_Issue.plain, self.linked_pages(self._issues, list[_Issue], state="all", direction="desc", **query))
