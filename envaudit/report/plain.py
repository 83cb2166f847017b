"""Keeping text from users' files harmless on a terminal."""


def printable(text: str) -> str:
    """One line, in which control, direction and other invisible characters are written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def _escaped(char: str) -> str:
    return " " if char in "\t\n\u00a0\u3000" else char.encode("unicode_escape").decode("ascii")
