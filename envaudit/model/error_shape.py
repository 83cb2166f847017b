"""What an error's wording and traceback tell of it, whether or not that very error has been seen before."""

from typing import Literal, NamedTuple

PYTHON = "python"
"""In place of a distribution: the standard library."""

ShapeKind = Literal["name", "package", "version", "import", "library", "binary", "own", "other"]
"""`name`: a package lacks a name or a module. `package`: it is not installed. `version`: another refuses its release.
`import`: any other error while a package is imported. `library`: the loader does not find one. `binary`: a compiled
module does not load. `own`: it concerns a module that is or may be the job's own. `other`: none of these."""


class ErrorShape(NamedTuple):
    """Who asked whom for what."""

    kind: ShapeKind
    text: str
    """The message, on one line."""
    subject: str = ""
    """What was asked for: a dotted name, a library's file name, or a range of versions."""
    provider: str | None = None
    """The distribution that was asked."""
    importer: str | None = None
    """The distribution that asked. Missing where the job's own code did, or the text does not show it."""
    by_job: bool = False
    """The traceback shows that the job's own code asked."""
    through: tuple[str, ...] = ()
    """The distributions in the traceback."""
    place: str | None = None
    """For `own`: the module's file, where the text gives it."""
