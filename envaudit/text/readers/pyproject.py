"""pyproject.toml: PEP 621's dependencies, extras and groups, Poetry's tables, and the indexes of uv, Poetry and PDM."""

import re
from collections.abc import Iterator

from envaudit.encoding import load_toml
from envaudit.model.errors import InputError
from envaudit.model.versions import normalise, requirement_name
from envaudit.text import builds, markers
from envaudit.text.interface import Notes, Package, Platform
from envaudit.text.paste import Paste, unquoted_lines
from envaudit.text.pip import FROM_TORCHS_INDEX, Request
from envaudit.text.project import BASE, PyProject, Requirement, Table, poetry_specifier
from envaudit.text.readers.requirements import describe_request
from envaudit.text.requirement import Wanted, at_address, index_build

MAX_LINES = 5000
MAX_PARTS = 256
_HEADING = re.compile(r"\s*\[ *(?:project|dependency-groups|tool\.poetry|build-system)(?:\.[\w.-]+)? *\] *(?:#.*)?")
_TOML_LINE = re.compile(r"""\s*(?:\[+[\w."' -]+\]+ *(?:#.*)?$|[\w."'-]+ *= *["'\[{\dtf]|[\]{}"'])""")


def read(paste: Paste, platform: Platform) -> Iterator[Notes]:
    heading = next((index for index, line in enumerate(paste.lines) if _HEADING.fullmatch(line)), None)
    if heading is None:
        return
    document, span = _parse(paste, heading)
    if len(span) > MAX_LINES:
        raise InputError(f"{paste.name} is over the limit of {MAX_LINES:,} lines for a pyproject.toml")
    try:
        notes = _notes(PyProject(document, paste), platform)
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{paste.name}: its dependencies are not laid out as pyproject.toml's are") from None
    paste.take(span)
    yield notes


def _parse(paste: Paste, heading: int) -> tuple[Table, range]:
    """The file as it is; else the TOML that stands among other text."""
    block = next(span for span, _ in paste.blocks() if heading in span)
    inside = [index for index in block if _TOML_LINE.match(paste.lines[index])]
    span = range(inside[0], inside[-1] + 1)
    first, last = paste.numbers[inside[0]], paste.numbers[inside[-1]]
    try:
        return load_toml(paste.raw), range(len(paste.lines))
    except (ValueError, RecursionError):
        pass
    try:
        document = load_toml("\n".join(unquoted_lines(paste.raw)[first - 1 : last]))
    except (ValueError, RecursionError) as error:  # Its own message may quote an address with a password.
        line = re.search(r"at line (\d+)", str(error))
        place = f"{paste.name}:{first + int(line[1]) - 1 if line else last}"
        raise InputError(f"{place}: this pyproject.toml is cut short or is not valid TOML") from None
    for index in block if paste.name.endswith(".toml") else ():
        if index not in span and paste.lines[index].strip()[:1] not in ("", "#"):
            paste.skip(index, "it is not valid TOML")
    return document, span


def _notes(project: PyProject, platform: Platform) -> Notes:
    paste, whole = project.paste, Request()
    if len(project.parts) > MAX_PARTS:
        raise InputError(f"{paste.name} is over the limit of {MAX_PARTS} extras and groups")
    is_elsewhere = not project.is_static and (project.table or not any(project.parts.values()))
    if is_elsewhere and (paste.has_beside("setup.cfg") or paste.has_beside("setup.py")):
        project.parts[BASE].append(Requirement(".", project.line_of("dynamic")))
    elif is_elsewhere:
        why = "the dependencies are not listed here; give --from the file that lists them"
        whole.unread[f"{paste.name}:{project.line_of('dynamic')}"] = why
    wanted = {part: _wanted(project, part, whole) for part in project.parts}
    python = project.tools.get("poetry", {}).get("dependencies", {}).get("python", "")
    platforms = markers.candidates(platform, project.table.get("requires-python") or poetry_specifier(python))
    choices = [part for part in wanted if part and any(each.package.name == "torch" for each, _ in wanted[part])]
    pinning = {
        part for part in wanted for each, _ in wanted[part] if each.package.name == "torch" and each.package.version
    }
    if BASE in pinning or not pinning:  # Else only an extra or a group says which torch.
        choices.append(BASE)
    installs = [
        _install(project, whole, wanted, [BASE, choice, other], each)
        for choice in choices
        for other in wanted
        if other == BASE or other not in choices
        for each in platforms
    ]
    torches = [markers.torch_in(packages) for packages in installs]
    for_gpus = [
        packages
        for packages, torch in zip(installs, torches, strict=True)
        if torch and (builds.flavour(torch.version or "") or torch.cuda) not in builds.NOT_CUDA
    ]
    notes = Notes("pyproject.toml", "pyproject")
    notes.packages = markers.agreed(for_gpus or installs, paste.name)
    for table, present in (
        ("tool.pixi", "pixi" in project.tools),
        ("tool.uv.workspace", "workspace" in project.tools.get("uv", {})),
    ):
        if present:
            why = f"{table} brings more dependencies; give --from the lock file or a list of what is installed"
            whole.unread[f"{paste.name}:{project.line_of(table)}"] = why
    describe_request(notes, whole, paste)
    return notes


def _wanted(project: PyProject, part: str, whole: Request) -> list[tuple[Wanted, str | None]]:
    """A part's requirements, each with its Poetry source. What cannot be read is noted in `whole`."""
    found = []
    for requirement in project.requirements([part]):
        before = len(whole.wanted)
        whole.add_or_note(requirement.text, project.paste, requirement.line)
        whole.read_projects()
        found += [(each, requirement.source) for each in whole.wanted[before:]]
    return found


def _install(
    project: PyProject,
    whole: Request,
    wanted: dict[str, list[tuple[Wanted, str | None]]],
    parts: list[str],
    platform: Platform,
) -> list[Package]:
    extra = next((part.removeprefix("extra ") for part in parts if part.startswith("extra ")), "")
    listed = [pair for part in dict.fromkeys(parts) for pair in wanted[part]]
    listed = [(each, source) for each, source in listed if markers.holds(each.marker, platform, extra)]
    request = _with_indexes(project, whole)
    request.wanted = [each._replace(marker=None) for each, _ in listed]
    uv, limits = project.tools.get("uv", {}), Request()
    for key, constraint in (("override-dependencies", False), ("constraint-dependencies", True)):
        for requirement in project.listed(uv.get(key, [])):
            limits.add(requirement.text, project.paste, requirement.line, constraint)
    overrides = [each for each in limits.wanted if markers.holds(each.marker, platform)]
    overridden = {each.package.name for each in overrides}
    request.wanted = [each for each in request.wanted if each.package.name not in overridden] + overrides
    request.constraints = whole.constraints + limits.constraints
    sources: dict[str, Table] = {each.package.name: {"index": source} for each, source in listed if source}
    for name, options in uv.get("sources", {}).items():
        for source in options if isinstance(options, list) else [options]:
            needs = [f"{kind} {normalise(source[kind])}" for kind in ("extra", "group") if kind in source]
            if set(needs) <= set(parts) and markers.holds(source.get("marker"), platform, extra):
                sources[requirement_name(name)] = source
    return [_from_source(each.package, sources.get(each.package.name), project) for each in request.chosen(platform)]


def _indexes(project: PyProject) -> list[Table]:
    tools = project.tools
    return [*tools.get("uv", {}).get("index", ()), *tools.get("poetry", {}).get("source", ())]


def _with_indexes(project: PyProject, whole: Request) -> Request:
    """uv and Poetry ask their indexes before PyPI, and uv stops at the first that has a package."""
    request, uv = Request(), project.tools.get("uv", {})
    asked = [
        each.get("url", "")
        for each in _indexes(project)
        if not each.get("explicit") and each.get("priority", "primary") in ("primary", "default")
    ]
    asked += [*uv.get("extra-index-url", ()), uv.get("index-url", "")]
    request.index = next(filter(None, map(index_build, asked)), whole.index)
    beside = [each.get("url", "") for each in project.tools.get("pdm", {}).get("source", ())]
    beside += [each.get("url", "") for each in _indexes(project) if each.get("priority") == "secondary"]
    request.other_indexes = [
        *whole.other_indexes,
        *filter(None, map(index_build, [*beside, *uv.get("find-links", ())])),
    ]
    if request.index and uv.get("index-strategy") == "unsafe-best-match":
        request.other_indexes.append(None)
    return request


def _from_source(package: Package, source: Table | None, project: PyProject) -> Package:
    if not source:
        return package
    if "index" not in source:
        address = source.get("url") or source.get("path") or ""
        return at_address(package._replace(version=None, cuda=None, doubt=None, specifier=None), address)
    addresses = [each.get("url", "") for each in _indexes(project) if each.get("name") == source["index"]]
    if package.name not in FROM_TORCHS_INDEX:
        return package
    if not addresses and source["index"].lower() != "pypi":
        project.paste.unread[f"{package.file}:{package.line}"] = f"{package.name}'s index is not defined in this file"
    doubt = None if package.version else package.doubt
    return package._replace(cuda=index_build(addresses[0]) if addresses else None, doubt=doubt)
