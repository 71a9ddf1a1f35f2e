"""Taking the names of people and accounts out of text that leaves the site."""

import re
from collections.abc import Collection

from django.contrib.auth import get_user_model

from attribution.masking import sanitize
from ingest.models import Attempt, NodeState

REMOVED = "[name]"
# Where a name stands by its place, also one that no job record has told of. Each keeps its first group.
_PLACES = [
    re.compile(pattern)
    for pattern in (
        r"""(/(?i:home\w*|users?)/)[^\s/"']+""",
        r"""(\b(?i:user(?:name)?|logname|ruser|acct|account|owner|[aefs]{0,2}uid|comm)["']?(?:=|: )["']?)[^\s,;"')]+""",
        r"(\bpid=[^\s,]+, name=)[^\s,]+",  # of the process that met an Xid
        r"(\b(?:uid_|user-|for user ))[\w.-]+",
        r"(^|[\s\[<(])[A-Za-z_][\w.-]*(?=@\w)",  # a shell's prompt, or an e-mail address
    )
]


class Anonymizer:
    def __init__(self, cluster_id: int, kept: Collection[str]) -> None:
        """`kept` are nodes' names, which stay whole even where a part of one is also an account's."""
        attempts = Attempt.objects.filter(cluster_id=cluster_id)
        names = {
            *attempts.values_list("user", flat=True).distinct(),
            *attempts.values_list("account", flat=True).distinct(),
            *NodeState.objects.filter(node__cluster_id=cluster_id).values_list("who", flat=True).distinct(),
            *get_user_model().objects.values_list("username", flat=True),
        }
        # A bare number would take an Xid's with it.
        self._names = {sanitize(name) for name in names if name and not name.isdecimal()}
        self._kept = kept

    def __call__(self, text: str) -> str:
        lines = text.split("\n")
        for place in _PLACES:
            lines = [place.sub(rf"\1{REMOVED}", line) for line in lines]
        text = "\n".join(lines)
        if not (present := {name for name in self._names if name in text}):
            return text
        words = "|".join(map(re.escape, sorted({*present, *self._kept, REMOVED}, key=len, reverse=True)))
        pattern = rf"(?<![^\W_])(?:{words})(?![^\W_])"
        return re.sub(pattern, lambda found: found[0] if found[0] in self._kept else REMOVED, text)
