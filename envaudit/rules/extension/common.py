"""What the versions and tags of other compiled packages say of the torch that they are for."""

import re

from envaudit.knowledge.packages import COMPANIONS, known_package
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, local_tag
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import XFORMERS
from envaudit.rules.rule import Hit

PYG = "https://github.com/rusty1s/pytorch_scatter/issues/414"
_TORCH_TAGS = (
    r"(?:torch|(?<![g-z])pt)([12])\.([0-9]{1,2})",  # +cu12torch2.4cxx11abiFALSE, +fd27788pt2.5.1cu124
    r"(?<![a-z])pt([12])([0-9]{1,2})(?![0-9])",  # +pt21cu118, as PyG writes it
    r"torch([12])([0-9]{1,2})[0-9](?=cu|cpu)",  # +torch250cu124, as NATTEN does
)


def tagged_torch(version: str) -> Series | None:
    tag = local_tag(version)
    match = next(filter(None, (re.search(each, tag) for each in _TORCH_TAGS)), None)
    return (int(match[1]), int(match[2])) if match else None


def serves_later_torch(version: str) -> bool:
    """A build for torch's stable ABI says so: `+cu130torch2.9.0andhigher`."""
    return "andhigher" in local_tag(version)


def extension_hit(
    case: Case, package: str, summary: str, evidence: list[str], predicted: Prediction, *, certain: bool
) -> Hit:
    """`summary` follows the package's name and version."""
    hit = Hit("note", f"{case.named(package)} {summary}", evidence, [], cause=f"load:{package}", package=package)
    if case.loads(package):
        return hit._replace(evidence=[*evidence, "its files load with this torch all the same"])
    predicts = [XFORMERS, predicted] if package == "xformers" else [predicted]
    row = known_package(package)
    stops = [package] if row.loads_at_import and row.on_failure != "warns" else []
    return hit._replace(severity="warning", predicts=predicts, features=[package], certain=certain, stops=stops)


def extensions(case: Case) -> list[str]:
    """The packages that the matrices list, or whose version says what they were built for."""
    listed = case.matrices.companions.packages
    names = (name for name, version in case.env.packages.items() if name in listed or "+" in version)
    return sorted(name for name in names if name != "torch" and name not in COMPANIONS and "triton" not in name)
