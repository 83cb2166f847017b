from typing import NamedTuple

from envaudit.knowledge.build import is_beyond
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted, series
from envaudit.rules.case import Case
from envaudit.rules.common.triton import (
    NO_TRITON,
    OTHER_INTERFACE,
    expected_series,
    install_pinned,
    installed_tritons,
    triton_hit,
)
from envaudit.rules.rule import Needs, Outcomes, rule


class _Break(NamedTuple):
    """A name that triton dropped, and that torch used until some release."""

    triton_from: Series
    torch_before: Series
    text: str
    core: str


_BREAKS = (
    _Break(
        (3, 5), (2, 9), "ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler'", "triton_key"
    ),
    _Break(
        (3, 4),
        (2, 8),
        "AttributeError: type object 'CompiledKernel' has no attribute 'launch_enter_hook'",
        "has no attribute 'launch_enter_hook'",
    ),
    _Break(
        (3, 3),
        (2, 7),
        "ImportError: cannot import name 'AttrsDescriptor' from 'triton.compiler.compiler'",
        "name 'AttrsDescriptor'",
    ),
    _Break((3, 0), (2, 4), "ModuleNotFoundError: No module named 'triton.common'", "No module named 'triton.common'"),
    _Break(
        (2, 2),
        (2, 2),
        "ImportError: cannot import name 'get_cuda_stream' from 'triton.runtime.jit'",
        "name 'get_cuda_stream'",
    ),
)


@rule(
    "triton/other-torch",
    "triton is not the release that this torch was made for",
    needs=["torch.version", "packages.triton"],
    remedy="Install the triton release that this torch pins.",
    symptoms=[*(Prediction.literal(each.text, each.core) for each in _BREAKS), OTHER_INTERFACE],
    sources=[
        "https://github.com/woct0rdho/triton-windows/issues/158",
        "https://github.com/NixOS/nixpkgs/pull/432046",
        "https://github.com/woct0rdho/triton-windows/issues/89",
        "https://github.com/Comfy-Org/ComfyUI/issues/7106",
    ],
)
def other_torch(case: Case) -> Outcomes:
    """torch.compile uses triton's internals, which change from release to release. Eager code is not affected."""
    installed, expected = installed_tritons(case), expected_series(case)
    found = {each for version in installed.values() if (each := series(version))}
    if found and not expected and is_beyond(case.env, case.matrices):
        yield Needs(f"the triton that {case.torch_name} pins: that release is newer than the matrices")
    if len(found) != 1 or not expected or expected[0] <= (version := min(found)) <= expected[-1]:
        return
    known = [each for each in _BREAKS if version >= each.triton_from and case.torch[:2] < each.torch_before]
    name = next(iter(installed))
    evidence = [case.present(f"{name} {installed[name]}"), f"{case.torch_name} pins triton {dotted(expected[-1])}"]
    predicts = [*(Prediction.literal(each.text, each.core) for each in known), OTHER_INTERFACE]
    if version < expected[0]:  # torch takes a triton that lacks what it imports for none at all
        predicts.append(NO_TRITON)
    hit = triton_hit(f"triton {dotted(version)} does not suit this torch", evidence, predicts, certain=bool(known))
    yield hit._replace(package=name, repairs=install_pinned(case, name))
