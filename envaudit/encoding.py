"""Bytes to text, however a shell, an editor or a spreadsheet saved them."""

from __future__ import annotations

import codecs

GZIP_MARK = b"\x1f\x8b"
_WIDE_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # Its little-endian mark begins with UTF-16's.
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_SAMPLE_BYTES = 4096


def decode_text(data: bytes) -> str:
    """The text, without its byte-order mark. It never fails: what cannot be decoded becomes U+FFFD."""
    if data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig", "replace")
    if wide := wide_encoding(data):
        return data.decode(wide, "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return _legacy(data)


def wide_encoding(start: bytes) -> str | None:
    """The codec of a text that starts so, if it is UTF-16, as PowerShell's `>` writes it, or UTF-32."""
    marked = (name for name, marks in _WIDE_MARKS.items() if start.startswith(marks))
    return next(marked, None) or _unmarked_utf16(start[:_SAMPLE_BYTES])


def _unmarked_utf16(sample: bytes) -> str | None:
    """Mostly ASCII text in UTF-16 has a zero in every other byte."""
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) * 4 < len(sample) or min(even, odd) * 8 > max(even, odd) or not sample:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _legacy(data: bytes) -> str:
    """UTF-8 with a damaged spot, else Chinese Windows' code page, else Western Windows'."""
    text = data.decode("utf-8", "replace")
    damaged = text.count("\ufffd")
    if len(text) - len(text.encode("ascii", "ignore")) >= 2 * damaged:
        return text
    try:
        return data.decode("gb2312")  # Both bytes of its characters are high, which accented Latin text seldom is.
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
