"""The Atlassian Document Format, which Jira Cloud takes. Its text nodes are never read as markup."""

from collections.abc import Sequence
from typing import Any

from reliability.tickets.markup import (
    BulletsBlock,
    CodeBlock,
    HeadingBlock,
    LinkBlock,
    ParagraphBlock,
    TableBlock,
    TicketBlock,
)

AdfNode = dict[str, Any]


def as_adf(blocks: Sequence[TicketBlock]) -> AdfNode:
    return {"version": 1, **_node("doc", [node for node in map(_block, blocks) if node["content"]])}


def _block(block: TicketBlock) -> AdfNode:
    match block:
        case HeadingBlock(text, level):
            return {**_with_text("heading", text), "attrs": {"level": level + 1}}
        case ParagraphBlock(text):
            return _with_text("paragraph", text)
        case BulletsBlock(items):
            return _node("bulletList", _each("listItem", items))
        case TableBlock(header, rows):
            cells = [_each("tableHeader", header), *(_each("tableCell", row) for row in rows)]
            return _node("table", [_node("tableRow", row) for row in cells])
        case CodeBlock(text):
            return _with_text("codeBlock", text)
        case LinkBlock(label, url):
            link = {"type": "link", "attrs": {"href": url}}
            return _node("paragraph", [{"type": "text", "text": label, "marks": [link]}])


def _node(kind: str, content: list[AdfNode]) -> AdfNode:
    return {"type": kind, "content": content}


def _with_text(kind: str, text: str) -> AdfNode:
    """A text node may not be empty."""
    return _node(kind, [{"type": "text", "text": text}] if text else [])


def _each(kind: str, texts: Sequence[str]) -> list[AdfNode]:
    return [_node(kind, [_with_text("paragraph", text)]) for text in texts]
