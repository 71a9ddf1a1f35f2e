"""People's Markdown as HTML that can run nothing and fetch nothing."""

import re
from collections.abc import Iterator

from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from attribution.masking import sanitize

_SAFE_ADDRESS = re.compile(r"https?://|mailto:|/(?!/|\\|%5C)|#", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"(https?://[^\s<>\[\]]*[^\s<>\[\].,;:!?)'\"])")
_HEADING_DROP = 3  # a note sits under the page's own headings


class _NoteParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_ADDRESS.match(url))


def _restrict_markup(state: StateCore) -> None:
    for block in state.tokens:
        if block.type.startswith("heading_"):
            block.tag = f"h{min(6, int(block.tag[1]) + _HEADING_DROP)}"
        if block.children:
            block.children = list(_with_bare_links(block.children))
            for token in block.children:
                if token.type == "link_open":
                    token.attrSet("rel", "nofollow noopener noreferrer")


def _with_bare_links(tokens: list[Token]) -> Iterator[Token]:
    """People paste a ticket's address as it is."""
    in_link = False
    for token in tokens:
        in_link = token.type == "link_open" or (in_link and token.type != "link_close")
        if in_link or token.type != "text":
            yield token
            continue
        for index, part in enumerate(_BARE_ADDRESS.split(token.content)):
            text = Token("text", "", 0, content=part)
            if index % 2:
                yield from (Token("link_open", "a", 1, attrs={"href": part}), text, Token("link_close", "a", -1))
            else:
                yield text


# With images off, `![alt](address)` is a plain link.
_PARSER = _NoteParser("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
_PARSER.core.ruler.push("tame", _restrict_markup)


def markdown(text: str) -> SafeString:
    return SafeString(_PARSER.render(sanitize(text.replace("\r\n", "\n"))))
