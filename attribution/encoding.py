"""Turning bytes into text. Logs, tables and rule files all go through `detect_encoding`."""

# In these a line ends with the same byte as in ASCII, so a file can be cut into lines before it is decoded.
NARROW_ENCODINGS = ("utf-8", "cp1252")
WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def detect_encoding(data: bytes, candidates: tuple[str, ...] = NARROW_ENCODINGS + WIDE_ENCODINGS) -> str:
    """The likeliest of the candidates. `data` may end in the middle of a character."""
    if data.isascii() and b"\0" not in data:
        return "utf-8"  # there is nothing to decide, and loading chardet adds a third to the command's start-up
    import chardet

    detected = chardet.detect(data, include_encodings=candidates, max_bytes=len(data), compat_names=False)
    return detected["encoding"] or "utf-8"


def decode(data: bytes) -> str:
    """Text in a narrow encoding. One export can hold names that its users typed in different encodings."""
    encoding = detect_encoding(data, NARROW_ENCODINGS)
    if encoding != "utf-8" and len(lines := data.splitlines(keepends=True)) > 1:
        return "".join(map(decode, lines))
    return data.decode(encoding, "replace")
