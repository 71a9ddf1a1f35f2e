"""Markdown for GitHub and GitLab, which act on what an issue says: they notify, link and run quick actions."""

import re
from collections.abc import Sequence

from attribution.render.markdown import code_block
from reliability.tickets.markup import CodeBlock, LinkBlock, TicketBlock, markdown_of

# References are looked for after the Markdown is rendered, so a backslash does not stop them. This does.
ZERO_WIDTH_SPACE = "\u200b"
_REFERENCE = re.compile(r"[@#!~&$%^](?=[\w\"\\])|\bGH-(?=\d)", re.IGNORECASE)


def without_references(text: str) -> str:
    return _REFERENCE.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)


def inert_markdown(blocks: Sequence[TicketBlock]) -> str:
    return "\n\n".join(filter(None, map(_inert, blocks)))


def _inert(block: TicketBlock) -> str:
    """No line begins with a slash, which would make it a quick action."""
    match block:
        case CodeBlock(text):
            return code_block(text, indent=" ")  # the reader takes the indent off again
        case LinkBlock():
            return markdown_of(block)
    return re.sub("^/", r"\\/", without_references(markdown_of(block)))
