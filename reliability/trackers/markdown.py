"""Markdown for a tracker's API, in which GitLab would run quick actions."""

import re
from collections.abc import Sequence

from attribution.render.markdown import code_block
from reliability.tickets.markup import CodeBlock, TicketBlock, markdown_of


def inert_markdown(blocks: Sequence[TicketBlock]) -> str:
    return "\n\n".join(filter(None, map(_inert, blocks)))


def _inert(block: TicketBlock) -> str:
    """No line begins with a slash, which would make it a quick action."""
    if isinstance(block, CodeBlock):
        return code_block(block.text, indent=" ")  # the reader takes the indent off again
    return re.sub("^/", r"\\/", markdown_of(block))
