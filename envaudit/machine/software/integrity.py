"""The installers' records, compared with the disk.

Only the files that decide whether a package loads are looked at: its libraries and its top `__init__.py`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from envaudit.elf.headers import Elf, Foreign, UnreadableElf
from envaudit.files import FileSystem
from envaudit.knowledge.packages import IMPORT_CHECKED, is_audited
from envaudit.machine.install_records import RecordedFile, Records
from envaudit.machine.paths import Shell, names_in, refusal
from envaudit.machine.software.import_problems import find_impostors, find_unmet, needs_whole_triton
from envaudit.machine.software.imports import Importer
from envaudit.machine.software.packages import Copy
from envaudit.machine.software.ptxas import read_ptxas, toolkit_ptxas
from envaudit.model.integrity import Damage, Leftover, Loss, Overlap
from envaudit.model.snapshot import Environment

_LISTED = 8
_LIBRARY = r"\.(so(\.[0-9]+)*|dll|pyd|dylib)$"
_SUFFIXES = {"linux": (".so",), "windows": (".dll", ".pyd")}
_UNNEEDED = r"^\.\./|(^|/)(tests?|stubs|examples)/|_tests?[._]"


def inspect_integrity(
    environment: Environment,
    shell: Shell,
    records: Records,
    importer: Importer,
    copies: list[Copy],
    unstartable: str | None,
) -> Environment:
    current = [copy for copy in copies if not copy.distribution.shadowed and copy.installed.build is None]
    suffixes = _SUFFIXES.get(environment.host.os or "", (".so", ".dylib"))
    files = {copy: _key_files(records, copy, suffixes) for copy in current}
    overlaps = tuple(_overlaps(records, files))
    shared = {name for overlap in overlaps for name in overlap.packages}
    losses = [_loss(shell.fs, copy, entries, copy.distribution.name in shared) for copy, entries in files.items()]
    overwritten = {name for each in overlaps if each.holders for name in each.packages if name not in each.holders}
    damage = Damage(
        overlaps=overlaps,
        losses=(*filter(None, losses), *_condas_torch_gone(records, importer, copies)),
        leftovers=tuple(_leftovers(environment, records, copies)),
        impostors=tuple(find_impostors(environment, shell, importer, files)),
        unmet=tuple(find_unmet(environment, importer, current)),
        assemblers=read_ptxas(environment, shell, importer),
        spare_assembler=toolkit_ptxas(environment, shell),
        unstartable=unstartable,
    )
    broken = [each.package for each in damage.losses] + [each.package for each in damage.impostors]
    if any("triton" in name for name in broken):
        damage = replace(damage, needs_whole_triton=needs_whole_triton(shell.fs, environment.torch.path))
    marked = (replace(each, shadowed=True) if each.name in overwritten else each for each in environment.distributions)
    return replace(environment, damage=damage, distributions=tuple(marked))


def _key_files(records: Records, copy: Copy, suffixes: tuple[str, ...]) -> list[RecordedFile]:
    installed, distribution = copy
    if distribution.editable:
        return []
    name = "triton" if "triton" in distribution.name.split("-") else distribution.name.replace("-", "_")
    first = records.entry(installed, f"{name}/__init__.py")
    if name in IMPORT_CHECKED and not first and not records.text(installed):
        first = RecordedFile(f"{name}/__init__.py", "", None)
    entries = [first] if first else []
    if distribution.installer not in ("conda", "system"):  # their packagers move libraries and keep pip's RECORD
        found = (entry for suffix in suffixes for entry in records.entries(installed, suffix))
        entries += [each for each in found if re.search(_LIBRARY, each.path) and not re.search(_UNNEEDED, each.path)]
    if name == "triton" and distribution.installer != "conda":
        entries += records.entries(installed, "/bin/ptxas")
    return entries


def _overlaps(records: Records, files: dict[Copy, list[RecordedFile]]) -> Iterator[Overlap]:
    claims: dict[tuple[str, str], dict[Copy, RecordedFile]] = {}
    for copy, entries in files.items():
        for entry in entries:
            claims.setdefault((copy.installed.folder, entry.path), {})[copy] = entry
    disputes: dict[tuple[Copy, ...], list[dict[Copy, RecordedFile]]] = {}
    for claim in claims.values():
        if len(claim) > 1:
            disputes.setdefault(tuple(claim), []).append(claim)
    for rivals, disputed in disputes.items():
        path = max(disputed, key=_tells_apart)[rivals[0]].path
        holders = records.holders([copy.installed for copy in rivals], path)
        yield Overlap(
            tuple(copy.distribution.name for copy in rivals),
            f"{rivals[0].installed.folder}/{path}",
            tuple(copy.distribution.name for copy in rivals if copy.installed in holders),
        )


def _tells_apart(claim: dict[Copy, RecordedFile]) -> tuple[int, int, int]:
    """Best is a file whose size alone tells whose it is; of those, the main library."""
    entries = claim.values()
    sizes, digests = {each.size for each in entries}, {each.digest for each in entries}
    size = max(each.size or 0 for each in entries)
    return len(sizes), len(digests), size if len(sizes) == len(digests) else -size


def _loss(fs: FileSystem, copy: Copy, entries: list[RecordedFile], shares_files: bool) -> Loss | None:
    missing, truncated = [], []
    for entry in entries:
        path = f"{copy.installed.folder}/{entry.path}"
        try:
            size = fs.stat(path).size
        except (FileNotFoundError, NotADirectoryError):
            if not (entry.path.endswith(".py") and fs.is_file(f"{path}c")):
                missing.append(entry.path)
        except (OSError, ValueError):
            continue
        else:
            if (
                size < (entry.size or 0)
                and re.search(_LIBRARY, path)
                and not shares_files
                and _ends_early(fs, path, size)
            ):
                truncated.append(entry.path)
    if missing or truncated:
        return Loss(copy.distribution.name, tuple(missing[:_LISTED]), tuple(truncated[:_LISTED]))
    return None


def _condas_torch_gone(records: Records, importer: Importer, copies: list[Copy]) -> Iterator[Loss]:
    """`pip uninstall torch` deletes conda's files and its .dist-info, and leaves conda's own record."""
    torches = (copy for copy in copies if copy.distribution.name == "torch" and not copy.distribution.shadowed)
    if records.unreadable or all(copy.installed.build is None for copy in torches):
        return
    if all(module.namespace and not refusal(records.fs, module.path) for module in importer.find_all("torch")):
        yield Loss("torch", ("torch/__init__.py",))


def _is_elf(fs: FileSystem, path: str) -> bool:
    try:
        with fs.open_library(path) as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def _ends_early(fs: FileSystem, path: str, size: int) -> bool:
    """A stripped library is smaller than its record too, but holds all that the loader maps."""
    if size and not _is_elf(fs, path):
        return False
    try:
        Elf.open(fs, path)
    except UnreadableElf as error:
        return not isinstance(error, Foreign)
    return False


def _leftovers(environment: Environment, records: Records, copies: list[Copy]) -> Iterator[Leftover]:
    for installed, stale in copies:
        current = environment.distribution(stale.name)
        if not stale.shadowed or stale.editable:
            continue
        if installed.build is not None:  # conda's record, of files that pip has since replaced or removed
            gone = stale.name in IMPORT_CHECKED and (current is None or current.path == stale.path)
            gone = gone and (current is not None or stale.name not in environment.packages)
        else:
            gone = current is not None and current.path == stale.path
            gone = gone or (stale.name in IMPORT_CHECKED and not names_in(records.fs, f"{stale.path}/{stale.name}"))
        if gone and not refusal(records.fs, f"{stale.path}/{stale.name}"):
            yield Leftover(stale.name, installed.record, stale.version)
    for installed in records.installed:
        emptied = installed.name in environment.packages and installed.record.endswith(".dist-info")
        emptied = emptied and is_audited(installed.name) and not records.fs.exists(f"{installed.record}/METADATA")
        if emptied and not refusal(records.fs, installed.record):
            yield Leftover(installed.name, installed.record)
