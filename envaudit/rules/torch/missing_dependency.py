from envaudit.model.findings import Prediction, Repair
from envaudit.model.integrity import Unmet
from envaudit.model.versions import numbers, requirement_name
from envaudit.rules.case import Case
from envaudit.rules.common.integrity import missing_module, recorded
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule

_OPTIMIZERS_NEED_SYMPY_FROM = (2, 1)


@rule(
    "torch/missing-dependency",
    "A Python package that torch or torchvision requires is missing or too old",
    needs=["damage"],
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
    for unmet in recorded(case).unmet:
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
