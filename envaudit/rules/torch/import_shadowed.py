from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.integrity import Impostor
from envaudit.rules.case import Case
from envaudit.rules.common.integrity import NO_TRITON, NO_TRITON_LANGUAGE, missing_attribute, missing_module, recorded
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule

_WHERE = {
    "working-folder": "a script in this folder, `python -c` and `python -m` find it first",
    "PYTHONPATH": "PYTHONPATH puts it first",
    "search-path": "it comes first on the search path",
    "empty-folder": "it has no __init__.py, so it imports as an empty package",
}
_NOT_TORCH = Prediction(
    "AttributeError: module 'torch' has no attribute 'cuda'",
    # Only names that every torch has, since any other may be a typing mistake.
    r"module 'torch' has no attribute '(__version__|version|cuda|nn|tensor|device|manual_seed|load)'"
    r"|cannot import name '(nn|Tensor|optim)' from 'torch'|'torch' is not a package",
)


@rule(
    "torch/import-shadowed",
    "A file or folder is imported in place of a package",
    needs=["damage", "host.variables"],
    remedy="Rename or move it.",
    symptoms=[NO_TRITON_LANGUAGE, _NOT_TORCH],
    sources=["https://docs.python.org/3/library/sys_path_init.html", pytorch_issue(130723)],
)
def import_shadowed(case: Case) -> Outcomes:
    """Python imports the first `torch`, `torchvision`, `triton` or `numpy` on its search path, which starts with the
    script's folder. That can be a script of that name, a source tree that was never built, or what an uninstall left.
    Even an empty folder hides an editable install by setuptools or hatch, whose hook is asked after the search path.
    """
    items = (case.env.variable("PYTHONPATH") or "").split(";" if case.env.host.os == "windows" else ":")
    losses = recorded(case).losses
    for impostor in recorded(case).impostors:
        if impostor.found_through == "empty-folder" and any(impostor.package in loss.package for loss in losses):
            continue
        if impostor.item is None or (impostor.item in items and items != [""]):  # or a repair plan has dropped it
            yield _shadowed(case, impostor)


def _shadowed(case: Case, impostor: Impostor) -> Hit:
    name = impostor.package
    fatal = name in ("torch", "torchvision") or (name == "triton" and recorded(case).needs_whole_triton)
    # A script elsewhere does not have the working folder on its path.
    certain = impostor.found_through != "working-folder" and not (name == "torch" and case.is_absent("torch"))
    severity: Severity = "error" if fatal and certain else "warning"
    if name == "triton" and not fatal and name not in case.env.packages:
        severity = "note"
    predicts = [missing_attribute(name), missing_module(name)]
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
