"""Numbers as log lines write them."""

LONGEST = 15


def whole_number(text: str | None) -> int | None:
    if not text:
        return None
    digits = text.replace(",", "").strip()
    return int(digits) if is_plain_number(digits) else None


def is_plain_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= LONGEST
