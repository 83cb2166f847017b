"""What the rules about imports and loading make of an error's shape, alone or with the environment it came from."""

import re
from collections.abc import Iterable, Iterator, Mapping

from envaudit.knowledge import Knowledge
from envaudit.knowledge.breaks import Break
from envaudit.knowledge.entries.ranges import contains
from envaudit.knowledge.import_names import import_name, modules_of
from envaudit.knowledge.libraries import system_library
from envaudit.model.error_shape import PYTHON, ErrorShape
from envaudit.model.findings import Status
from envaudit.rules.case import Case
from envaudit.rules.rule import Diagnosis

_PAIRS_SHOWN = 6
_COMPILED_PART = r".*\.(_C\w*|_ext|\w+_cuda)"
_DRIFT = "Packages gain and lose names from release to release, and their declared requirements seldom keep up."
_FOLLOW = "`envaudit check --code` on the job follows its imports, and `envaudit fix` then prints the change."
_FIX = "Given the environment, `envaudit fix` prints the smallest change."
_PROBE = "`envaudit check --probe --code` on the job tries its imports."


def failed_import(shape: ErrorShape, _: Knowledge, case: Case | None) -> Diagnosis | None:
    """One installed package against another, or against the job's code."""
    if shape.kind == "version":
        return _refused_version(shape, case)
    if shape.kind not in ("name", "import"):
        return None
    asker, provider = _named(shape.importer, case), _named(shape.provider, case)
    pair = [name for name in dict.fromkeys([shape.importer, shape.provider]) if name]
    status, evidence = _presence(pair, case)
    if shape.kind == "import":
        beside = f" beside {provider}" if len(pair) == 2 else ""
        title = f"{asker or 'An installed package'} fails while it is imported{beside}"
        remedy = "Read the first error in the traceback, and move one of the last two packages before it."
        if shape.importer and not re.search("Failed to import|Could not import module", shape.text):
            remedy = f"Move {' or '.join(pair)} to a release that fits the rest of the install."
        return Diagnosis(title, f"{remedy} {_FOLLOW}", _DRIFT, status, evidence)
    if shape.importer == shape.provider:
        title = f"{provider} lacks its own {shape.subject}"
    elif asker or shape.by_job:
        title = f"{asker or 'The job'} asks for {shape.subject}, which {provider} lacks"
    else:
        title = f"Some code asks for {shape.subject}, which {provider} lacks"
    return Diagnosis(title, _remedy_for_name(shape), _DRIFT, status, evidence)


def _remedy_for_name(shape: ErrorShape) -> str:
    importer, provider = shape.importer, shape.provider
    if provider == PYTHON:
        if shape.subject.startswith("_") or shape.subject == "tkinter":
            return "This Python was built or packaged without that module. Use a complete one."
        return f"Use a release of {importer or 'that code'} that supports this Python, or another Python."
    if shape.subject == "pkg_resources":
        return f"setuptools 82 removed it. Install setuptools<82, or upgrade {importer or 'what imports it'}."
    if re.fullmatch(_COMPILED_PART, shape.subject):
        return f"That is its compiled part. Reinstall {provider} for this Python, and run outside its source folder."
    if importer == provider:
        mixed = f"Its files may be of two releases: reinstall {provider}, and restart any running notebook."
        return f"{mixed} Otherwise it has that only beside other releases of what it requires: see `pip check`."
    if importer:
        return f"Move {importer} or {provider}, so that the two are of about the same date. {_FOLLOW}"
    if shape.by_job:
        return f"Check the spelling. If it is right, install the {provider} that the code was written for."
    return f"Install the {provider} that it was written for. The last file in the traceback says which code that is."


def _refused_version(shape: ErrorShape, case: Case | None) -> Diagnosis:
    provider, wanted = shape.provider or "", shape.subject
    asker = _named(shape.importer, case) or ("The job" if shape.by_job else "A package")
    title = f"{asker} needs {provider}{wanted}" if wanted else f"{asker} needs another release of {provider}"
    remedy = f"Install {provider}{wanted}" if wanted else f"Install the {provider} that the message asks for"
    diagnosis = Diagnosis(
        title,
        f"{remedy}, or a release of {shape.importer or 'the package'} that accepts this one.",
        "It tests the other's version itself, so pip may have allowed the pair.",
    )
    if case is None:
        return diagnosis
    status, evidence = _presence([shape.importer] if shape.importer else [], case)
    version = _packages(case).get(provider)
    if _is_absent(provider, case):
        found_one = re.search(r"(?i)\b(found|got)\b", shape.text)
        verdict: Status = "ruled-out" if found_one else "ruled-in"
    elif version is None:
        verdict = "undecided"
    else:
        fits = contains(wanted, version) if wanted else None
        verdict = "possible" if fits is None else "ruled-out" if fits else "ruled-in"
        diagnosis = diagnosis._replace(title=title if fits else f"{title}, and refuses {provider} {version}")
    evidence = [*evidence, *_presence([provider], case)[1]]
    return diagnosis._replace(status=status if status == "ruled-out" else verdict, evidence=evidence)


def mined_break(shape: ErrorShape, knowledge: Knowledge, case: Case | None) -> Diagnosis | None:
    """The rows of the table of breaks that have this text, and the packages that the traceback shows."""
    shown = (*shape.through, shape.provider)
    rows = [row for row in knowledge.matrices.breaks.rows if not shape.through or row.importer in shown]
    rows = [row for row in rows if re.search(row.pattern, shape.text, re.I)]
    if not rows or shape.place or (shape.by_job and shape.kind != "other"):
        return None
    pairs = [f"{row.importer}{row.importer_versions} with {row.provider}{row.provider_versions}" for row in rows]
    importers, providers = _either(row.importer for row in rows), _either(row.provider for row in rows)
    diagnosis = Diagnosis(
        f"Some releases of {importers} cannot be imported beside some of {providers}",
        f"Move one of the two out of that range. {_FIX}",
        affects=list(dict.fromkeys(pairs))[:_PAIRS_SHOWN],
        sources=[f"https://pypi.org/project/{rows[0].importer}/{rows[0].seen_importer}/"],
        specific=True,
    )
    if case is None:
        return diagnosis
    unknown = [
        name for row in rows if not _is_excluded(row, case) for name in _pair(row) if name not in _packages(case)
    ]
    if unknown:
        return diagnosis._replace(status="undecided", evidence=[f"needs the version of {unknown[0]}"])
    return diagnosis._replace(status="ruled-out", evidence=["no pair that is known to give this error is here"])


def _either(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return " or ".join(distinct) if len(distinct) <= 2 else "several packages"


def _pair(row: Break) -> tuple[str, str]:
    return row.importer, row.provider


def _is_excluded(row: Break, case: Case) -> bool:
    ranges = {row.importer: row.importer_versions, row.provider: row.provider_versions}
    versions = _packages(case)
    return any(
        contains(wanted, versions[name]) is False if name in versions else _lacks(name, case)
        for name, wanted in ranges.items()
    )


def missing_package(shape: ErrorShape, _: Knowledge, case: Case | None) -> Diagnosis | None:
    if shape.kind != "package":
        return None
    rows = modules_of(shape.provider or "") or list(filter(None, [import_name(shape.subject)]))
    package = shape.provider or shape.subject
    asker = _named(shape.importer, case) or ("The job" if shape.by_job else "Some code")
    # A module's name is no guide to PyPI, where a stranger may hold it.
    is_safe = bool(rows and rows[0].to_install)
    remedy = f"Install {package}" if is_safe else f"Install {package} as its own project says to"
    diagnosis = Diagnosis(
        f"{asker} needs {package}, which is not installed",
        f"{remedy}, for the interpreter that runs the job.",
        "It was never installed, is only in another's extra, or was installed for another interpreter.",
    )
    if case is None:
        return diagnosis
    names = [name for row in rows for name in row.distributions] or [package]
    if present := next((name for name in names if name in _packages(case)), None):
        return diagnosis._replace(status="ruled-out", evidence=[case.present(_named(present, case))])
    if not all(_lacks(name, case) for name in names):
        return diagnosis._replace(status="undecided", evidence=["needs a complete list of packages"])
    return diagnosis._replace(status="ruled-in", evidence=[f"there is no {package}"])


def missing_library(shape: ErrorShape, _: Knowledge, case: Case | None) -> Diagnosis | None:
    """Only the files of torch and of what links to it are read, so an environment cannot rule this out."""
    if shape.kind != "library":
        return None
    debian = system_library(shape.subject)
    remedy = f"Install the package that holds {shape.subject}, or put its folder on the library path."
    if debian:
        remedy = f"Install it from the system's packages. On Debian 12 it is in {debian}."
    if "opencv" in (shape.importer or "") or (not shape.importer and shape.subject.startswith("libGL.")):
        remedy += " On a server, opencv-python-headless in place of opencv-python does without it."
    status, evidence = _presence([shape.importer] if shape.importer else [], case)
    return Diagnosis(
        f"{_named(shape.importer, case) or 'A compiled package'} needs {shape.subject}, which the loader does not find",
        remedy,
        "A wheel leaves some libraries to the system or to another wheel, and a slim image has few of them.",
        status,
        evidence,
    )


def unloadable_module(shape: ErrorShape, _: Knowledge, case: Case | None) -> Diagnosis | None:
    if shape.kind != "binary":
        return None
    status, evidence = _presence([shape.importer] if shape.importer else [], case)
    remedy = "Install the build that was made for this Python, and for this torch and CUDA if it uses them."
    why = "It was built against other libraries than those that load."
    if re.search(r"DLL|\.dll|\.pyd|WinError", shape.text):
        remedy += " Install Microsoft's current Visual C++ Redistributable."
        why = "A DLL that it needs is missing or of another version. Windows does not say which."
        if case and case.env.host.os not in (None, "windows"):
            status, evidence = "ruled-out", [f"this is {case.env.host.os}, and the error is from Windows"]
    if case and case.env.torch.version and status != "ruled-out":
        evidence = [*evidence, case.present(case.torch_name)]
    owner = _named(shape.importer, case)
    module = " ".join(filter(None, ["compiled module", shape.subject]))
    title = f"{owner}'s {module} does not load" if owner else f"The {module} does not load"
    return Diagnosis(title, f"{remedy} {_PROBE}", why, status, evidence)


def _named(package: str | None, case: Case | None) -> str:
    if package == PYTHON:
        return f"Python {case.env.python.version}" if case and case.env.python.version else "this Python"
    version = _packages(case).get(package or "", "") if case else ""
    return f"{package or ''} {version}".strip()


def _presence(packages: list[str], case: Case | None) -> tuple[Status, list[str]]:
    """An error cannot come from an environment that lacks a package which it shows."""
    if case is None:
        return "possible", []
    # A distribution that is not in the table may be named otherwise than its folder.
    if lacking := [name for name in packages if modules_of(name) and _is_absent(name, case)]:
        return "ruled-out", [f"there is no {name}" for name in lacking]
    unknown = [name for name in packages if name not in (PYTHON, *_packages(case)) and not _lacks(name, case)]
    return "undecided" if unknown else "possible", [
        *_versions(packages, case),
        *(f"needs the version of {name}" for name in unknown),
    ]


def _is_absent(package: str, case: Case) -> bool:
    names = [name for row in modules_of(package) for name in row.distributions]
    return all(_lacks(name, case) for name in names or [package])


def _lacks(package: str, case: Case) -> bool:
    return package not in _packages(case) and (case.is_absent(package) or case.lacks_package(package))


def _packages(case: Case) -> Mapping[str, str]:
    torch = case.env.torch.version
    return {**case.env.packages, "torch": torch} if torch else case.env.packages


def _versions(packages: list[str], case: Case) -> Iterator[str]:
    if present := [_named(name, case) for name in packages if name in _packages(case)]:
        yield case.present(*present)
