"""The one exception that means "the input is wrong", as opposed to a fault in envaudit, and a hint to go with it."""

from collections.abc import Iterable
from difflib import get_close_matches

from envaudit.model.secrets import without_private_paths


class InputError(Exception):
    """Bad usage or unreadable input. Its message is one line that names the cause; the command exits with 2."""

    def __str__(self) -> str:
        """The message may quote the input, and so a secret."""
        return without_private_paths(super().__str__())


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """`; did you mean numpy?`, to end a message with, where a known name is near."""
    near = get_close_matches(name.lower(), sorted(known), n=1)
    return f"; did you mean {near[0]}?" if near else otherwise
