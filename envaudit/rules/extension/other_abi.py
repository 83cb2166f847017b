import re

from envaudit.model.findings import Prediction
from envaudit.model.versions import local_tag
from envaudit.rules.case import Case
from envaudit.rules.common.pairing import undefined_symbol
from envaudit.rules.extension.common import extension_hit, extensions
from envaudit.rules.rule import Outcomes, rule


def _torch_has_cxx11_abi(case: Case) -> bool | None:
    """Official Linux builds changed over with 2.6's CUDA 12.6 build, and all of them with 2.7."""
    torch = case.env.torch
    if torch.cxx11_abi is not None or torch.installer == "ngc":
        return torch.cxx11_abi is not False
    if not case.build.release or case.env.host.machine == "aarch64" or torch.installer != "pip":
        return None
    if case.torch[:2] == (2, 6):
        return case.build.cuda >= (12, 6) if case.build.cuda else None
    return case.torch >= (2, 7)


@rule(
    "extension/other-abi",
    "A compiled package uses the other C++ ABI",
    needs=["binaries", "torch.version", "packages_complete"],
    remedy="Install the wheel whose cxx11abi tag matches `torch.compiled_with_cxx11_abi()`.",
    symptoms=[
        Prediction(
            "ImportError: undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationESs",
            r"undefined symbol: _ZN3c105ErrorC2ENS_14SourceLocationE(Ss|NSt7__cxx11)",
        )
    ],
    sources=["https://github.com/Dao-AILab/flash-attention/issues/680"],
)
def other_abi(case: Case) -> Outcomes:
    """libstdc++ has two layouts of `std::string`, and a function that takes one has another name under each."""
    for package in extensions(case):
        match = re.search(r"cxx11abi(true|false)", local_tag(case.env.packages[package]))
        if match and (torch := _torch_has_cxx11_abi(case)) is not None and torch != (match[1] == "true"):
            evidence = [
                f"its tag says cxx11abi{match[1].upper()}",
                f"{case.torch_name} is cxx11abi{str(torch).upper()}",
            ]
            predicted = undefined_symbol(f"ImportError: {package}")
            yield extension_hit(case, package, "uses the other C++ ABI", evidence, predicted, certain=True)
