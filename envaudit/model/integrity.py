"""What the installers' records, compared with the disk, say of an environment."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Overlap:
    """Distributions that each installed the same file."""

    packages: tuple[str, ...]
    file: str
    holders: tuple[str, ...] = ()
    """Those whose record fits the bytes on disk."""


@dataclass(frozen=True)
class Loss:
    """Files that a distribution's record lists and the disk lacks."""

    package: str
    missing: tuple[str, ...] = ()
    """The first few of its libraries and `__init__.py` files that are gone, from its folder on the search path."""
    truncated: tuple[str, ...] = ()
    """The same for libraries that end too early."""


@dataclass(frozen=True)
class Leftover:
    """The record of a copy that is no longer there."""

    package: str
    record: str
    version: str | None = None
    """None where the record cannot be read."""


@dataclass(frozen=True)
class Impostor:
    """A file or folder that `import` takes for a package that it is not."""

    package: str
    path: str
    found_through: str
    """`working-folder`, `PYTHONPATH`, `search-path`, or `empty-folder` for what an uninstall left behind."""
    item: str | None = None
    """The item of PYTHONPATH, as it is written there."""


@dataclass(frozen=True)
class Unmet:
    """A pure-Python requirement of torch or torchvision that is not installed, or is too old."""

    package: str
    requirement: str
    module: str
    at_import: bool = False
    """Whether the package's own import is known to fail for it."""
    lacks: str | None = None
    """A name that is imported from the module and that its installed version lacks."""


@dataclass(frozen=True)
class Assembler:
    """A ptxas that triton would run."""

    path: str
    version: str | None = None
    """The CUDA that it is from."""
    source: str | None = None
    """`triton`, `torch`, `conda`, `variable`, or `toolkit` for one that could stand in."""
    variable: str | None = None
    """The variable that names another in its place."""
    from_capability: str | None = None
    """It serves this capability and later ones. None for the first assembler, which serves the rest."""
    highest_major: int | None = None
    """The newest CUDA major that this triton can write PTX for, where it has a limit."""


@dataclass(frozen=True)
class Damage:
    """Files that two packages own, files that are gone, and packages that something hides."""

    overlaps: tuple[Overlap, ...] = ()
    losses: tuple[Loss, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    impostors: tuple[Impostor, ...] = ()
    unmet: tuple[Unmet, ...] = ()
    assemblers: tuple[Assembler, ...] = ()
    spare_assembler: Assembler | None = None
    """The CUDA toolkit's ptxas."""
    needs_whole_triton: bool | None = None
    """Whether this torch, once anything imports as `triton`, uses it while it builds any optimizer."""
    unstartable: str | None = None
    """Why the interpreter would not start."""

    def without(self, *packages: str) -> Damage:
        """What still holds once these packages have been removed or installed afresh."""
        gone = set(packages)
        triton_changed = any("triton" in name for name in gone)
        assemblers_changed = triton_changed or any(each.source in gone for each in self.assemblers)
        return replace(
            self,
            overlaps=tuple(each for each in self.overlaps if gone.isdisjoint(each.packages)),
            losses=tuple(each for each in self.losses if each.package not in gone),
            leftovers=tuple(each for each in self.leftovers if each.package not in gone),
            # Installing a package fills its own empty folder, and moves nothing else out of the way.
            impostors=tuple(
                each for each in self.impostors if each.package not in gone or each.found_through != "empty-folder"
            ),
            unmet=tuple(each for each in self.unmet if each.package not in gone),
            assemblers=() if assemblers_changed else self.assemblers,
            needs_whole_triton=None if "torch" in gone else self.needs_whole_triton,
        )
