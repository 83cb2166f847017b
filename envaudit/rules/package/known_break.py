from collections.abc import Mapping, Sequence

from envaudit.knowledge.breaks import READ_ONLY, Break
from envaudit.knowledge.packages import COMPANIONS
from envaudit.model.findings import Repair
from envaudit.model.location import Location
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.common.diagnoses import mined_break
from envaudit.rules.rule import Hit, Outcomes, rule

_SIGNS_OF_SETUPTOOLS_COPIES = ("autocommand", "jaraco-text")
_COPIED_INTO_SETUPTOOLS = ("packaging", "typing-extensions")


@rule(
    "package/known-break",
    "A package cannot be imported beside this release of another",
    needs=[],
    remedy="Move one of the two to a release that fits the other.",
    sources=["https://pypi.org/"],
    diagnose=mined_break,
)
def known_break(case: Case) -> Outcomes:
    """One package asks another for a name that it has lost or not yet gained, or refuses its version. These releases
    were found to fail together, whatever their requirements say."""
    pairs: dict[tuple[str, str], list[Break]] = {}
    for row in case.matrices.breaks.among(_versions(case)):
        pairs.setdefault((row.importer, row.provider), []).append(row)
    for rows in pairs.values():
        yield _hit(sorted(rows, key=lambda row: (bool(_doubt(row, case)), not _is_made(row, case))), case)


def _versions(case: Case) -> Mapping[str, str]:
    """A list made inside a process, as wandb's is, may give the copies within setuptools for the installed ones."""
    versions = dict(case.env.packages)
    if case.env.torch.version:
        versions["torch"] = case.env.torch.version
    if all(name in versions for name in _SIGNS_OF_SETUPTOOLS_COPIES):
        return {name: version for name, version in versions.items() if name not in _COPIED_INTO_SETUPTOOLS}
    return versions


def _hit(rows: Sequence[Break], case: Case) -> Hit:
    """Of one pair, led by the first row."""
    row, packages = rows[0], _versions(case)
    importer, provider = row.importer, row.provider
    doubt = _doubt(row, case)
    certain, whole = not doubt, "." not in row.imported_name
    named = f"{provider} {packages[provider]}"
    evidence = [
        case.present(case.named(importer), named),
        f"`{row.statement}` fails with {importer}{row.importer_versions} and {provider}{row.provider_versions}",
        f"established on {row.date}: {row.established}",
    ]
    evidence += dict.fromkeys(f"`{each.statement}` fails too" for each in rows if each.statement != row.statement)
    evidence += [doubt] if doubt else []
    moves = {name: version for name in (provider, importer) if (version := _way_out(row, name, case))}
    wanted = {
        name: f"{name}{'>=' if numbers(to) > numbers(packages[name]) else '<='}{to}" for name, to in moves.items()
    }
    # Which torch is installed turns on the driver and the GPUs too.
    repairs = [Repair("install", wanted[name], to) for name, to in moves.items() if name not in ("torch", *COMPANIONS)]
    failures = case.env.imports.failures if case.env.imports else ()
    seen = any((each.importer, each.provider) == (importer, provider) for each in failures)
    return Hit(
        "error" if certain and _is_made(row, case) else "warning",
        f"`{row.statement}` {'fails' if certain else 'probably fails'} beside {named}",
        evidence,
        predicts=list(dict.fromkeys(each.prediction(packages[provider]) for each in rows)),
        features=[importer] if whole else [],
        certain=certain,
        cause=f"load:{importer}" if seen else None,
        fallback=True,
        package=importer,
        remedy=f"Install {', or '.join(wanted.values())}." if wanted else None,
        repairs=repairs[:1],
        sources=[f"https://pypi.org/project/{importer}/{row.seen_importer}/"],
        locations=_places(row, case),
        stops=[importer if whole else row.imported_name],
    )


def _way_out(row: Break, moved: str, case: Case) -> str | None:
    return case.matrices.breaks.way_out(row, moved, _versions(case))


def _doubt(row: Break, case: Case) -> str | None:
    """Why the import may work here all the same."""
    versions, imports = _versions(case), case.env.imports
    copies = filter(None, map(case.env.distribution, (row.importer, row.provider)))
    if not row.covers(versions[row.importer], versions[row.provider]):
        return f"this {row.provider} is newer than any that was tried"
    if row.established == READ_ONLY:
        return "the error is expected from the code, and has not been seen"
    if any(each.editable or each.installer in ("conda", "system") for each in copies):
        return "that was with the files on PyPI, and these may be patched or compiled anew"
    if "'pkg_resources'" in row.error:
        return "Linux distributions also install pkg_resources apart from setuptools"
    if case.workload.prepares_imports or (imports and any(each.prepared for each in imports.made)):
        return "the job changes modules, variables or the search path, which may get round it"
    return None


def _places(row: Break, case: Case) -> list[Location]:
    return [place for name in _names(row, case) for place in case.workload.imports[name]]


def _names(row: Break, case: Case) -> list[str]:
    """The job's imports that include the row's."""
    return [name for name in case.workload.imports if f"{name}.".startswith(f"{row.imported_name}.")]


def _is_made(row: Break, case: Case) -> bool:
    """Is the job itself certain to make the import that fails? The audit weighs what it reaches through others."""
    return bool(_names(row, case)) or (case.uses(row.importer) and "." not in row.imported_name)
