"""The entries of a tar stream: ustar, GNU and pax, with long names and sparse files.

The tarfile module takes a damaged header for the end of the archive, reads extended headers of any size into memory,
and is several times slower on many small files.
"""

from collections.abc import Iterator
from typing import NamedTuple

from envaudit.machine.image import limits
from envaudit.machine.image.limits import Allowance, LimitError
from envaudit.machine.image.streams import Stream, Truncated
from envaudit.model.errors import InputError

BLOCK = 512
FILE, HARD_LINK, SYMBOLIC_LINK, FOLDER = b"0", b"1", b"2", b"5"
_WITHOUT_DATA = (HARD_LINK, SYMBOLIC_LINK, b"3", b"4", FOLDER, b"6")
_EXTENSIONS = (b"x", b"X", b"g", b"L", b"K")
_GNU_SPARSE = b"S"
_END = bytes(BLOCK)

Records = list[tuple[bytes, bytes]]


class Sparse(NamedTuple):
    """How the stored bytes of a file with holes are laid out."""

    size: int
    runs: list[int]
    """An offset, a length, an offset, ..."""


class TarMember(NamedTuple):
    name: bytes
    kind: bytes
    permissions: int
    stored: int
    """How many bytes of data follow."""
    link: bytes
    sparse: Sparse | None


class Damaged(InputError):
    def __init__(self) -> None:
        super().__init__("it has a damaged tar header")


def is_header(block: bytes) -> bool:
    try:
        return len(block) == BLOCK and _number(block[148:156]) == sum(block) - sum(block[148:156]) + 8 * ord(" ")
    except Damaged:
        return False


def entries(stream: Stream, allowance: Allowance) -> Iterator[TarMember]:
    """Each entry, with the stream at its data, which the caller may read. Some builders write no end marker."""
    records: Records = []
    extended = 0
    while (header := stream.read(BLOCK)) and header != _END:
        if not is_header(header):
            raise Truncated if len(header) < BLOCK else Damaged
        kind, size = header[156:157], _number(header[124:136])
        if kind in _EXTENSIONS:
            extended += BLOCK + size
            _check_header_size(extended)
            records += _extension(kind, _read(stream, size))
        else:
            entry = _entry(stream, header, records)
            allowance.add_entry()
            allowance.add_bytes(extended + max(entry.stored, entry.sparse.size if entry.sparse else 0))
            end = stream.position + entry.stored
            yield entry
            stream.skip(end - stream.position)
            records, extended = [], 0
        stream.read(-stream.position % BLOCK)
    if records:
        raise Truncated


def _entry(stream: Stream, header: bytes, records: Records) -> TarMember:
    name, link, kind, size = _text(header[:100]), _text(header[157:257]), header[156:157], _number(header[124:136])
    if header[345] and header[257:263] == b"ustar\0":
        name = _text(header[345:500]) + b"/" + name
    sparse = None
    if records:
        pax = dict(records)
        name = _text(pax.get(b"GNU.sparse.name") or pax.get(b"path") or name)
        link = _text(pax.get(b"linkpath") or link)
        size = _decimal(pax[b"size"]) if pax.get(b"size") else size
        start = stream.position
        sparse = _pax_sparse(stream, records)
        size -= stream.position - start
        if max(len(name), len(link)) > limits.MAX_PATH_BYTES:
            raise LimitError(f"{limits.MAX_PATH_BYTES:,} bytes in a path")
    if kind == _GNU_SPARSE:
        sparse = _gnu_sparse(stream, header)
    if sparse:
        _check_sparse(sparse, size)
    if kind in (b"\0", b"7", _GNU_SPARSE):
        kind = FOLDER if name.endswith(b"/") else FILE
    return TarMember(name, kind, _number(header[100:108]) & 0o777, 0 if kind in _WITHOUT_DATA else size, link, sparse)


def _extension(kind: bytes, data: bytes) -> Records:
    if kind in (b"L", b"K"):
        return [(b"path" if kind == b"L" else b"linkpath", data)]
    records, start = [], 0
    while kind != b"g" and start < len(data) and data[start]:
        space = data.find(b" ", start, start + 20)
        end = start + _decimal(data[start : max(space, start)])
        if end <= space or data[end - 1 : end] != b"\n":
            raise Damaged
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records.append((key, value))
        start = end
    return records


def _pax_sparse(stream: Stream, records: Records) -> Sparse | None:
    pax = dict(records)
    size = pax.get(b"GNU.sparse.realsize") or pax.get(b"GNU.sparse.size")
    if size is None:
        return None
    if pax.get(b"GNU.sparse.major") == b"1":
        runs = _map_before_data(stream)
    elif b"GNU.sparse.map" in pax:
        runs = pax[b"GNU.sparse.map"].split(b",")
    else:
        runs = [value for key, value in records if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
    return Sparse(_decimal(size), [_decimal(number) for number in runs])


def _map_before_data(stream: Stream) -> list[bytes]:
    """A count of runs, then their offsets and lengths, a number a line."""
    blocks = [_read(stream, BLOCK)]
    wanted, lines = 1 + 2 * _decimal(blocks[0].partition(b"\n")[0]), blocks[0].count(b"\n")
    while lines < wanted:
        _check_header_size(len(blocks) * BLOCK)
        blocks.append(_read(stream, BLOCK))
        lines += blocks[-1].count(b"\n")
    return b"".join(blocks).split(b"\n")[1:wanted]


def _gnu_sparse(stream: Stream, header: bytes) -> Sparse:
    fields, more = bytearray(header[386:482]), header[482]
    while more:
        _check_header_size(len(fields))
        block = _read(stream, BLOCK)
        fields += block[:504]
        more = block[504]
    runs = [_number(bytes(fields[start : start + 12])) for start in range(0, len(fields), 12)]
    return Sparse(_number(header[483:495]), runs)


def _check_sparse(sparse: Sparse, stored: int) -> None:
    offsets, lengths = sparse.runs[::2], sparse.runs[1::2]
    if len(offsets) != len(lengths) or sum(lengths) != stored:
        raise Damaged
    if any(offset + length > sparse.size for offset, length in zip(offsets, lengths, strict=True)):
        raise Damaged


def _check_header_size(size: int) -> None:
    if size > limits.MAX_DOCUMENT_BYTES:
        raise LimitError(f"{limits.MAX_DOCUMENT_BYTES >> 20} MiB in a tar header")


def _read(stream: Stream, size: int) -> bytes:
    return b"".join(stream.take(size))


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    """Octal, or binary after a first byte of 0x80."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    digits = field.strip(b" \0")
    if digits.strip(b"01234567"):
        raise Damaged
    return int(digits or b"0", 8)


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 19:
        raise Damaged
    return int(digits)
