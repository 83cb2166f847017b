"""Imports and records that do not lead where the installer says they do."""

from __future__ import annotations

from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.integrity import Impostor, Unmet
from envaudit.model.versions import numbers, requirement_name
from envaudit.rules.case import Case
from envaudit.rules.families.damage import NO_TRITON, NO_TRITON_LANGUAGE, RECORDS, hollow_module, missing_module
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, pytorch_issue, rule

_WHERE = {
    "working-folder": "a script in this folder, `python -c` and `python -m` find it first",
    "PYTHONPATH": "PYTHONPATH puts it first",
    "search-path": "it comes first on the search path",
    "empty-folder": "it has no __init__.py, so it imports as an empty package",
}
_HOLLOW_TORCH = Prediction(
    "AttributeError: module 'torch' has no attribute 'cuda'",
    # Only names that every torch has, since any other may be a typing mistake.
    r"module 'torch' has no attribute '(__version__|version|cuda|nn|tensor|device|manual_seed|load)'"
    r"|cannot import name '(nn|Tensor|optim)' from 'torch'|'torch' is not a package",
)
_OPTIMIZERS_NEED_SYMPY_FROM = (2, 1)


@rule(
    "torch/broken-interpreter",
    "The environment's Python does not start",
    remedy="Restore that Python, or make the environment again. In an image, keep the Python that the venv was made "
    "from in the last stage. If the venv runs only inside a container, audit that with --image or --root.",
    symptoms=[
        Prediction(
            "bin/python: bad interpreter: No such file or directory",
            r"python[\d.]*: bad interpreter|bin/python[\d.]*\"?: (stat \S+ )?(no such file or dir|permission denied)",
        )
    ],
    sources=["https://docs.python.org/3/library/venv.html#how-venvs-work"],
)
def broken_interpreter(case: Case) -> Outcomes:
    """A venv holds no Python of its own, only a link to the one that made it, or a copy that needs that one's standard
    library. An upgrade can remove that Python, and copying the venv to another machine or image leaves it behind.
    """
    if case.env.damage and (why := case.env.damage.unstartable):
        repair = Repair("manual", f"Restore the Python of {case.env.python.prefix}, or make that environment again")
        yield Hit("error", broken_interpreter.title, [why], from_files=True, repairs=[repair])


@rule(
    "torch/import-shadowed",
    "A file or folder is imported in place of a package",
    remedy="Rename or move it.",
    symptoms=[NO_TRITON_LANGUAGE, _HOLLOW_TORCH],
    sources=["https://docs.python.org/3/library/sys_path_init.html", pytorch_issue(130723)],
)
def import_shadowed(case: Case) -> Outcomes:
    """Python imports the first `torch`, `torchvision`, `triton` or `numpy` on its search path, which starts with the
    script's folder. That can be a script of that name, a source tree that was never built, or what an uninstall left.
    Even an empty folder hides an editable install by setuptools or hatch, whose hook is asked after the search path.
    """
    damage = case.env.damage
    for impostor in damage.impostors if damage else ():
        name = impostor.package
        if impostor.found_through == "empty-folder" and damage and any(name in loss.package for loss in damage.losses):
            continue
        items = (case.env.variable("PYTHONPATH") or "").split(";" if case.env.host.os == "windows" else ":")
        if impostor.item is not None and (impostor.item not in items or items == [""]):
            continue  # a repair plan has dropped it
        yield _shadowed(case, impostor, name in ("torch", "torchvision") or _stops_optimizers(case, name))


def _stops_optimizers(case: Case, package: str) -> bool:
    return package == "triton" and bool(case.env.damage and case.env.damage.needs_whole_triton)


def _shadowed(case: Case, impostor: Impostor, fatal: bool) -> Hit:
    name = impostor.package
    # A script elsewhere does not have the working folder on its path.
    certain = impostor.found_through != "working-folder" and not (name == "torch" and case.is_absent("torch"))
    severity: Severity = "error" if fatal and certain else "warning"
    if name == "triton" and not fatal and name not in case.env.packages:
        severity = "note"
    predicts = [hollow_module(name), missing_module(name)]
    if name == "triton":
        predicts = [NO_TRITON_LANGUAGE, NO_TRITON] if fatal else [NO_TRITON, *predicts]
    elif name in ("torch", "numpy") and not impostor.path.endswith(".py") and impostor.found_through != "empty-folder":
        text = "Failed to load PyTorch C extensions" if name == "torch" else "you should not try to import numpy from"
        predicts.append(Prediction.literal(text))
    if impostor.item is not None:
        repair = Repair("drop-path", "PYTHONPATH", impostor.item)
    else:
        repair = Repair("manual", f"Rename {impostor.path}")
    return Hit(
        severity,
        f"`import {name}` finds something that is not {name}",
        [f"it finds {impostor.path}", _WHERE.get(impostor.found_through, "")],
        predicts,
        features=("compile", name) if name == "triton" else (name,),
        certain=certain,
        from_files=True,
        cause=f"import:{name}",
        package=name,
        repairs=[repair],
    )


@rule(
    "torch/leftover-metadata",
    "A package is still recorded in a version that is no longer there",
    remedy="Move that record aside by hand: uninstalling it would take the other version's files along.",
    sources=[RECORDS],
)
def leftover_metadata(case: Case) -> Outcomes:
    """conda and pip do not remove each other's records, and an interrupted upgrade or a copied folder leaves the old
    one too. The package works, but its installer, and code that asks for its version, may be told the wrong one.
    """
    for leftover in case.env.damage.leftovers if case.env.damage else ():
        name = leftover.package
        there = (
            f"{name} {case.env.packages[name]} is what is installed"
            if name in case.env.packages
            else "its files are gone"
        )
        stated = f"records {leftover.version}" if leftover.version else "has no METADATA"
        yield Hit(
            "note",
            f"{name} has a leftover record",
            [f"{leftover.record} {stated}", there],
            cause=f"twins:{name}",
            from_files=True,
            package=name,
            repairs=[Repair("manual", f"Move {leftover.record} out of its folder")],
        )


@rule(
    "torch/missing-dependency",
    "A Python package that torch or torchvision requires is missing or too old",
    remedy="Install it.",
    symptoms=[
        Prediction(
            "ImportError: cannot import name 'TypeIs' from 'typing_extensions'",
            r"cannot import name \S+ from 'typing_extensions'",
        )
    ],
    sources=[pytorch_file("torch/__init__.py")],
)
def missing_dependency(case: Case) -> Outcomes:
    """`pip install --no-deps` leaves out what a package requires, and a later install can remove or downgrade it."""
    for unmet in case.env.damage.unmet if case.env.damage else ():
        name = requirement_name(unmet.requirement)
        version = case.env.packages.get(name)
        if version is None or numbers(version) < numbers(unmet.requirement.partition(">=")[2]):
            yield _unmet(case, unmet, name, version)


def _unmet(case: Case, unmet: Unmet, name: str, version: str | None) -> Hit:
    text = missing_dependency.symptoms[0] if version else missing_module(unmet.module)
    if unmet.lacks:
        text = Prediction(f"ImportError: cannot import name '{unmet.lacks}' from '{unmet.module}'", text.regex)
    fatal = unmet.at_import or (name == "sympy" and case.torch >= _OPTIMIZERS_NEED_SYMPY_FROM)
    compiling = name in ("networkx", "jinja2", "filelock", "sympy")
    return Hit(
        "error" if fatal else "note" if name == "fsspec" else "warning",
        f"{unmet.package} needs {'a newer ' if version else ''}{name}",
        [f"it requires {unmet.requirement}", case.present(f"{name} {version}") if version else "that is not installed"],
        [text],
        features=("compile",) if compiling and not fatal else (),
        certain=fatal,
        from_files=True,
        cause=f"load:{unmet.package}" if unmet.at_import else None,
        package=unmet.package,
        repairs=[Repair("install", unmet.requirement)],
    )
