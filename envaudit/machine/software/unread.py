"""Which of the files that were withheld from the audit could change its verdict.

On the running machine, Python and the loader pass over a folder on a search path that this user cannot read, and so
does the audit. A root's job may run as another user, so there such a folder counts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import unquote

from envaudit.elf.headers import Elf, UnreadableElf
from envaudit.files import FileSystem
from envaudit.knowledge.packages import IMPORT_CHECKED, known_package
from envaudit.machine.install_records import Installed, Records
from envaudit.machine.paths import Shell, absolute, names_in, parent, text_of
from envaudit.machine.software.choose_interpreter import ACTIVE
from envaudit.machine.software.import_problems import NEEDED_MODULES
from envaudit.machine.software.imports import Importer
from envaudit.machine.software.packages import Copy
from envaudit.model.snapshot import Cudnn, Environment

_UNDER_TORCH = ("nvidia-", "cuda-", "mkl", "intel-openmp")


def note_unread(
    environment: Environment, shell: Shell, records: Records, importer: Importer, copies: list[Copy]
) -> Environment:
    """With `unread` set, and without what was concluded from not finding a file that may be there."""
    fs = shell.fs
    current = [copy.installed for copy in copies if not copy.distribution.shadowed]
    needed = [name for each in current for name in NEEDED_MODULES.get(each.name, {}).values()]
    modules = {name: module.path for name in (*IMPORT_CHECKED, *needed) if (module := importer.find(name))}
    library_path = set() if fs.live else set(shell.folders("LD_LIBRARY_PATH"))
    _try_reading(fs, [*map(_folder_of, current), *modules.values(), *library_path])
    if not fs.refused:
        return environment
    described = {copy.distribution.name for copy in copies}
    others = (each for each in records.installed if each.name not in described)
    current += [each for each in others if _extends_torch(fs, each)]
    files = {each.name: _inside(fs, _places_of(each, records, environment)) for each in current if each.build is None}
    for name, path in modules.items():
        files[name] = files.get(name, []) + _inside(fs, [path])
    libraries = [path for path in fs.refused if {absolute(path), parent(absolute(path))} & library_path]
    paths = [
        *(path for each in files.values() for path in each),
        *libraries,
        *_inside(fs, [each.record for each in current]),
        *(place for place in _deciding_imports(environment, shell, importer) if place in fs.refused),
        *(path for path in fs.refused if environment.unknown.get("binaries", "").startswith(f"{path} ")),
    ]
    doubted = {name for name, refused in files.items() if refused}
    if libraries or any(name.startswith(_UNDER_TORCH) for name in doubted):
        doubted.add("torch")
    return with_unread(_without_load_results(environment, doubted), fs, paths)


def with_unread(environment: Environment, fs: FileSystem, paths: Iterable[str]) -> Environment:
    """A torch that was not found may be behind any of these refused paths, or in a root behind any at all."""
    if "torch" in environment.absent and not fs.live:
        paths = list(fs.refused)
    unread = {_obstacle(fs, path): fs.refused[path] for path in paths}
    if unread and "torch" in environment.absent:
        place, why = next(iter(unread.items()))
        environment = replace(
            environment,
            absent=tuple(fact for fact in environment.absent if fact not in ("python", "torch")),
            unknown={**environment.unknown, "torch": f"{place} cannot be read: {why}"},
            packages_complete=False,
        )
    return replace(environment, unread={**environment.unread, **unread})


def _try_reading(fs: FileSystem, paths: Iterable[str]) -> None:
    """So that a refusal is noted, of a module or a folder that nothing else has looked into."""
    for path in dict.fromkeys(paths):
        text_of(fs, f"{path}/__init__.py" if fs.is_dir(path) else path, 1)


def _folder_of(installed: Installed) -> str:
    return f"{installed.folder}/{installed.name.replace('-', '_')}"


def _inside(fs: FileSystem, places: Iterable[str]) -> list[str]:
    """The refused paths at or below these."""
    starts = tuple(f"{absolute(place).rstrip('/')}/" for place in places)
    return [path for path in fs.refused if f"{absolute(path)}/".startswith(starts)]


def _extends_torch(fs: FileSystem, installed: Installed) -> bool:
    """For a package whose record does not say so, or cannot be read."""
    folder = _folder_of(installed)
    if not _inside(fs, [installed.record, folder]):
        return False
    if "torch" in installed.name or known_package(installed.name).role == "extension":
        return True
    return any(_links_to_torch(fs, f"{folder}/{name}") for name in names_in(fs, folder) if name.endswith(".so"))


def _links_to_torch(fs: FileSystem, path: str) -> bool:
    try:
        return any(library.startswith(("libtorch", "libc10")) for library in Elf.open(fs, path).needed)
    except UnreadableElf:
        return False


def _places_of(installed: Installed, records: Records, environment: Environment) -> Iterator[str]:
    """Its folder, its libraries, and the source tree of an editable install."""
    yield f"{installed.folder}/nvidia" if installed.name.startswith("nvidia-") else _folder_of(installed)
    yield from (f"{installed.folder}/{entry.path}" for entry in records.entries(installed, ".so"))
    distribution = environment.distribution(installed.name)
    if distribution and distribution.editable and distribution.url:
        yield unquote(distribution.url.removeprefix("file://"))


def _deciding_imports(environment: Environment, shell: Shell, importer: Importer) -> Iterator[str]:
    """The paths that tell which Python runs and which packages it has."""
    python, search_path = environment.python, importer.search_path
    yield from (f"{python.prefix}/{name}" for name in ("pyvenv.cfg", "bin/pyvenv.cfg", "conda-meta"))
    yield from search_path.finders
    for site in search_path.sites:
        yield from (f"{site}/{name}" for name in names_in(shell.fs, site) if name.endswith(".pth"))
        if site != search_path.user_site:
            yield from (site, f"{site}/torch")
    if environment.torch.version is None:
        yield from search_path.folders
    if not shell.fs.live:
        yield from (python.executable or "", *search_path.named, *search_path.folders)
    if python.chosen_by not in ("--python", *ACTIVE):  # the active environment may have been passed over
        active = filter(None, map(shell.variables.get, ACTIVE))
        yield from (f"{shell.absolute(folder)}/{name}" for folder in active for name in ("bin/python3", "lib"))


def _obstacle(fs: FileSystem, path: str) -> str:
    """The file itself, or the folder above it that cannot be entered."""
    path = absolute(path)
    while not fs.exists(path) and not fs.readlink(path) and parent(path):
        path = parent(path)
    return path


def _without_load_results(environment: Environment, packages: set[str]) -> Environment:
    binaries = environment.binaries
    if binaries is None or not packages:
        return environment
    if "torch" in packages:
        unknown = {**environment.unknown, "binaries": "files that torch loads cannot be read"}
        return replace(environment, binaries=None, cudnn=Cudnn(), unknown=unknown)
    judged = {name: each for name, each in binaries.packages.items() if name not in packages}
    faults = tuple(fault for fault in binaries.faults if fault.package not in packages)
    return replace(environment, binaries=replace(binaries, packages=judged, faults=faults))
