"""Checking bytes against the digest that names them."""

import hashlib
from collections.abc import Iterable, Iterator

from envaudit.model.errors import InputError


class WrongDigest(InputError):
    def __init__(self, expected: str, found: str) -> None:
        super().__init__(f"it has the wrong digest: {short(found)} where the image names {short(expected)}")


def short(digest: str) -> str:
    return digest[:19]


def verified(chunks: Iterable[bytes], digest: str | None) -> Iterator[bytes]:
    """The same chunks. Raises `WrongDigest` after the last."""
    if digest is None:
        yield from chunks
        return
    state = hashlib.new(digest.partition(":")[0])
    for chunk in chunks:
        state.update(chunk)
        yield chunk
    found = f"{state.name}:{state.hexdigest()}"
    if found != digest:
        raise WrongDigest(digest, found)
