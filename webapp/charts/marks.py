"""Text, colours and times as Plotly takes them."""

import textwrap
from datetime import datetime, tzinfo

from attribution.masking import sanitize
from webapp.charts.figure import Plotly

HOVER_WIDTH, HOVER_LINES = 48, 4
# Plotly knows no &quot;, and "%{" opens one of its templates.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "{": "&#123;"})
# The pattern of a sub-domain's bars and the shape of its points, for those who cannot tell the colours apart.
_SIGNS = {
    "hardware": ("", "square"),
    "network": ("/", "diamond"),
    "storage": ("-", "hexagon"),
    "system_software": ("\\", "star"),
    "application": (".", "circle"),
    "scheduler": ("|", "hourglass"),
    "ambiguous": ("x", "bowtie"),
    "unattributed": ("+", "x"),
    "none": ("", "triangle-up"),
}


def _plain(text: object) -> str:
    return " ".join(sanitize(str(text)).split())


def label(text: object, limit: int = 80) -> str:
    """One line that stays text, with secrets masked."""
    plain = _plain(text)
    return (plain if len(plain) <= limit else f"{plain[: limit - 1]}…").translate(_ENTITIES)


def hover(title: object, *details: object) -> str:
    """A bold title over details, wrapped to fit a phone. Empty details are left out."""
    heading, *rest = (
        "<br>".join(line.translate(_ENTITIES) for line in _wrapped(_plain(part)))
        for part in (title, *filter(None, details))
    )
    return "<br>".join([f"<b>{heading}</b>", *rest])


def _wrapped(text: str) -> list[str]:
    if len(text) <= HOVER_WIDTH:
        return [text]
    return textwrap.wrap(text[: 2 * HOVER_WIDTH * HOVER_LINES], HOVER_WIDTH, max_lines=HOVER_LINES, placeholder=" …")


def colour(token: str, opacity: float = 1) -> str:
    """A token of app.css, such as "muted" or a sub-domain. The browser looks it up in the theme of the moment."""
    return f"var(--{token})" if opacity == 1 else f"var(--{token})/{opacity}"


def bar_marker(sub_domain: str) -> Plotly:
    pattern = {"shape": _SIGNS[sub_domain][0], "fillmode": "overlay", "fgcolor": colour("surface"), "fgopacity": 0.55}
    return {"color": colour(sub_domain), "pattern": {**pattern, "size": 6, "solidity": 0.22}}


def point_marker(sub_domain: str, size: int = 10) -> Plotly:
    outline = {"color": colour("surface"), "width": 1}
    return {"color": colour(sub_domain), "symbol": _SIGNS[sub_domain][1], "size": size, "line": outline}


def wall_time(time: datetime, zone: tzinfo) -> str:
    return time.astimezone(zone).replace(tzinfo=None).isoformat(" ", "milliseconds").removesuffix(".000")
