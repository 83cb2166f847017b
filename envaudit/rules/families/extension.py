"""Other compiled packages against torch and the GPU, by their versions and tags."""

from __future__ import annotations

import re

from envaudit.model.findings import Prediction, Repair
from envaudit.model.packages import COMPANIONS
from envaudit.model.snapshot import WHAT_IF
from envaudit.model.versions import Series, dotted, local_tag, tagged_cuda
from envaudit.rules.case import Case, labels
from envaudit.rules.pairing import (
    NO_DLL_FOR_MODULE,
    NO_DLL_PROCEDURE,
    Agreement,
    built_for,
    has_cuda_libraries,
    pairing,
    pypi_cuda_major,
    undefined_symbol,
)
from envaudit.rules.rule import Hit, Outcomes, rule

XFORMERS = Prediction(
    "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.",
    r"xFormers can't load C\+\+/CUDA extensions|xFormers wasn't buil[dt] with CUDA support|xFormers was built for",
)
FLASH_NEEDS_AMPERE = Prediction.literal(
    "RuntimeError: FlashAttention only supports Ampere GPUs or newer.", "FlashAttention only supports Ampere"
)
_FLASH_ATTENTION = "https://github.com/Dao-AILab/flash-attention/blob/main/README.md"
_PYG = "https://github.com/rusty1s/pytorch_scatter/issues/414"


def _tagged_torch(version: str) -> Series | None:
    """`+cu12torch2.4cxx11abiFALSE` as flash-attn writes it, or `+pt21cu118` as PyG does."""
    match = re.search(r"torch([12])\.([0-9]{1,2})|(?<![a-z])pt([12])([0-9]{1,2})(?![0-9])", local_tag(version))
    return (int(match[1] or match[3]), int(match[2] or match[4])) if match else None


def _hit(case: Case, package: str, summary: str, evidence: list[str], predicts: list[Prediction], sure: bool) -> Hit:
    name = f"{package} {case.env.packages[package]}"
    if case.loads(package):
        evidence = [*evidence, "its files load with this torch all the same"]
        return Hit("note", f"{name} {summary}", evidence, [], cause=f"load:{package}", package=package)
    predicts = [XFORMERS, *predicts] if package == "xformers" else predicts
    return Hit("warning", f"{name} {summary}", evidence, predicts, [package], sure, f"load:{package}", package=package)


def _extensions(case: Case) -> list[str]:
    """The packages that the matrices list, or whose version says what they were built for."""
    listed = case.matrices.companions.packages
    names = (name for name, version in case.env.packages.items() if name in listed or "+" in version)
    return sorted(name for name in names if name != "torch" and name not in COMPANIONS and "triton" not in name)


@rule(
    "extension/other-torch",
    "A compiled package was built for another torch",
    remedy="Install the build for this torch, or rebuild the package against it.",
    symptoms=[
        XFORMERS,
        Prediction("ImportError: undefined symbol: _ZN3c10...", r"undefined symbol: _ZNK?\d(c10|at|torch|caffe2)"),
        NO_DLL_FOR_MODULE,
        NO_DLL_PROCEDURE,
    ],
    sources=["https://github.com/vllm-project/vllm/issues/1807", _PYG],
)
def other_torch(case: Case) -> Outcomes:
    """A compiled extension calls torch's C++ interface, which changes with every minor release."""
    for package in _extensions(case) if case.torch else ():
        tagged, found = _tagged_torch(case.env.packages[package]), pairing(case, package)
        if tagged and tagged != case.torch[:2]:
            wants, sure = f"torch {dotted(tagged)}", False  # such a build often loads with the next series too
        elif found and found.fit in (Agreement.DOUBTFUL, Agreement.OTHER_SERIES):
            wants, sure = found.wants, found.fit == Agreement.OTHER_SERIES
        else:
            continue
        evidence = [f"it was built for {wants}", case.present(case.torch_name)]
        yield _hit(case, package, "is for another torch", evidence, [undefined_symbol(f"ImportError: {package}")], sure)


@rule(
    "extension/needs-rebuild",
    "A compiled package would outlive the torch that it was built for",
    remedy="Rebuild or reinstall it after torch is replaced.",
    sources=[_PYG],
)
def needs_rebuild(case: Case) -> Outcomes:
    """Under `--with torch==...`: pip replaces torch, and leaves what was compiled against the old one as it is."""
    env = case.env
    if env.binaries and env.origins.get("torch") == WHAT_IF:
        for package in env.binaries.packages:
            if package in env.packages and not pairing(case, package):
                evidence = ["it was compiled against the torch that is installed now"]
                hit = _hit(case, package, "must be rebuilt", evidence, [undefined_symbol(package)], sure=False)
                yield hit._replace(repairs=[Repair("rebuild", package)])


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
    for package in _extensions(case):
        match = re.search(r"cxx11abi(true|false)", local_tag(case.env.packages[package]))
        if match and (torch := _torch_has_cxx11_abi(case)) is not None and torch != (match[1] == "true"):
            evidence = [
                f"its tag says cxx11abi{match[1].upper()}",
                f"{case.torch_name} is cxx11abi{str(torch).upper()}",
            ]
            predicts = [undefined_symbol(f"ImportError: {package}")]
            yield _hit(case, package, "uses the other C++ ABI", evidence, predicts, sure=True)


@rule(
    "extension/other-cuda",
    "A compiled package was built with another CUDA",
    remedy="Install the build for torch's CUDA, or rebuild the package against it.",
    symptoms=[
        Prediction(
            "RuntimeError: Detected that PyTorch and torch_sparse were compiled with different CUDA versions.",
            r"PyTorch and (?!torchvision|torchaudio)\w+ were compiled with different CUDA",
        ),
        Prediction(
            "ImportError: libcudart.so.11.0: cannot open shared object file",
            r"libcudart\.so[\d.]*: cannot open|undefined symbol: __cuda(Register|Pop|Push)",
        ),
    ],
    sources=[_PYG, "https://github.com/facebookresearch/xformers/blob/main/xformers/_cpp_lib.py"],
)
def other_cuda(case: Case) -> Outcomes:
    """It needs the runtime library of its own CUDA major, which torch does not bring."""
    cuda, cpu = case.build.cuda, case.build.accelerator == "cpu"
    for package in _extensions(case):
        version = case.env.packages[package]
        built = built_for(case, package) if package == "xformers" else None
        major = re.match(r"cu(1[1-9])torch", local_tag(version))
        own = built.cuda if built else (int(major[1]), 0) if major else tagged_cuda(version)
        links_torch = bool(built or _tagged_torch(version) or package in case.matrices.companions.packages)
        presumed = bool(built and built.presumed)
        if not own and (default := pypi_cuda_major(case, package)) and case.loads(package) is None:
            own, presumed = None if has_cuda_libraries(case, default) else (default, 0), True
        if own and links_torch and (cpu or (cuda and cuda[0] != own[0])):
            has = f"has CUDA {dotted(cuda)}" if cuda else "is a CPU build"
            doubt = ", if it is PyPI's default build" * presumed
            evidence = [f"it was built with CUDA {own[0]}{doubt}", f"{case.torch_name} {has}"]
            missing = Prediction(
                f"ImportError: libcudart.so.{own[0]}: cannot open shared object file",
                r"lib(cu\w+|nvrtc|torch_cuda\w*|c10_cuda)\.so[\d.]*: cannot open|were compiled with different CUDA",
            )
            yield _hit(case, package, "is for another CUDA", evidence, [missing], sure=cpu)


@rule(
    "extension/gpu-too-old",
    "flash-attn cannot run on the GPU",
    remedy="Use torch's scaled_dot_product_attention on this GPU: it falls back to another kernel.",
    symptoms=[FLASH_NEEDS_AMPERE],
    sources=[_FLASH_ATTENTION],
)
def gpu_too_old(case: Case) -> Outcomes:
    """FlashAttention 2 needs capability 8.0. It installs and imports anywhere, and fails at its first call."""
    version = case.env.packages.get("flash-attn")
    gpus = [gpu for gpu, capability in case.capabilities if capability < (8, 0)]
    if gpus and (version.startswith("2.") if version else case.uses("flash-attn")):
        evidence = [f"{gpu}; FlashAttention 2 needs sm_80" for gpu in gpus]
        summary = f"flash-attn cannot run on {labels(gpus)}"
        yield Hit(
            "warning", summary, evidence, features=["flash-attn"], cause="kernels:flash-attn", package="flash-attn"
        )
