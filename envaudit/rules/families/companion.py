"""torchvision, torchaudio, torchtext and torchcodec against torch's version and CUDA."""

from __future__ import annotations

from envaudit.model.findings import Prediction, Severity
from envaudit.model.packages import COMPANIONS
from envaudit.model.versions import Numbers, Series, dotted, numbers
from envaudit.rules.case import Case
from envaudit.rules.pairing import (
    NO_DLL_PROCEDURE,
    Agreement,
    BuiltFor,
    built_for,
    has_cuda_libraries,
    is_newer_than_listed,
    pairing,
    pypi_cuda_major,
    undefined_symbol,
)
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

NMS_MISSING = Prediction(
    "RuntimeError: operator torchvision::nms does not exist",
    r"operator torchvision::\w+ does not exist|(No such|not find the) operator torchvision::"
    r"|partially initialized module 'torchvision'.{0,200} has no attribute 'extension'"
    r"|'torch(vision|audio)' object has no attribute|object has no attribute '?nms\b",
)
NO_CUSTOM_OPS = Prediction("RuntimeError: Couldn't load custom C++ ops.", r"Couldn't load custom C\+\+ ops")
NO_IMAGE_EXTENSION = Prediction.literal(
    "UserWarning: Failed to load image Python extension", "Failed to load image Python"
)
NEWER_PYTHON_API = Prediction(
    "AttributeError: module 'torch.library' has no attribute 'register_fake'",
    r"module 'torch\.library' has no attribute 'register_fake'|No module named 'torch\._custom_ops'",
)
NO_CODEC = Prediction.literal("RuntimeError: Could not load libtorchcodec.", "Could not load libtorchcodec")
NO_CUDA_OPS = Prediction(
    "NotImplementedError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.",
    r"Could not run 'torch(vision|audio)::\w+' with arguments from the 'CUDA' backend",
)
_VISION_EXTENSION = "https://github.com/pytorch/vision/blob/main/torchvision/extension.py"
_AUDIO_EXTENSION = "https://github.com/pytorch/audio/blob/main/src/torchaudio/_extension/utils.py"
_VISION_FAILS_AT_IMPORT_FROM = (0, 17)
"""Earlier releases swallow their extension's failure, and only their operators are lost."""


def _different_cuda(package: str) -> Prediction:
    name = "TorchAudio" if package == "torchaudio" else package
    text = f"RuntimeError: Detected that PyTorch and {name} were compiled with different CUDA versions."
    return Prediction(text, rf"PyTorch and {name} were compiled with different CUDA")


def load_failure(case: Case, package: str) -> tuple[bool, list[Prediction]]:
    """Whether torchvision's very import fails when its extension does not load, and what the user sees."""
    version = numbers(case.env.packages[package])
    if package == "torchcodec":
        return False, [NO_CODEC, undefined_symbol("libtorchcodec_core.so")]
    if package != "torchvision":
        return False, [undefined_symbol(f"OSError: lib{package}.so")]
    if case.torch and _needs_newer_python_api(version, case.torch):
        return True, [NEWER_PYTHON_API, NMS_MISSING]
    if version >= _VISION_FAILS_AT_IMPORT_FROM:
        return True, [NMS_MISSING, NO_IMAGE_EXTENSION, undefined_symbol("torchvision/_C.so")]
    return False, [NO_CUSTOM_OPS, NO_IMAGE_EXTENSION, NMS_MISSING, undefined_symbol("torchvision/_C.so")]


def _needs_newer_python_api(vision: Numbers, torch: Numbers) -> bool:
    return (vision >= (0, 19) and torch < (2, 4)) or (vision >= (0, 16) and torch < (2, 1))


def _hit(package: str, severity: Severity, summary: str, evidence: list[str], predicts: list[Prediction]) -> Hit:
    features = [] if severity == "error" else [package]
    return Hit(severity, summary, evidence, predicts, features, cause=f"load:{package}", package=package)


@rule(
    "companion/other-torch",
    "A companion package was built for another torch",
    remedy="Install the release that pairs with this torch, from the same index.",
    symptoms=[
        NMS_MISSING,
        NO_CUSTOM_OPS,
        NO_IMAGE_EXTENSION,
        NEWER_PYTHON_API,
        NO_CODEC,
        Prediction(
            "OSError: libtorchaudio.so: undefined symbol: _ZN3c10...",
            r"torch(audio|text|vision|codec)\S*: undefined symbol|Could not load this library: \S*torch(audio|codec)"
            r"|Symbol not found: _torch_library_impl",
        ),
        NO_DLL_PROCEDURE,
    ],
    sources=["https://github.com/pytorch/vision#installation", _VISION_EXTENSION],
)
def other_torch(case: Case) -> Outcomes:
    """torch's C++ interface changes with every minor release, so a compiled companion loads only beside the series
    that it was built for. Those on the stable ABI take any later torch.
    """
    for package in COMPANIONS:
        found = pairing(case, package)
        if not found and case.torch and is_newer_than_listed(case, package) and case.loads(package) is None:
            yield Needs(f"the torch that {package} {case.env.packages[package]} is for: it is newer than the matrices")
        if not found or found.fit == Agreement.PAIRED:
            continue
        name = f"{package} {case.env.packages[package]}"
        evidence = [f"{name} was built for {found.wants}", case.present(case.torch_name)]
        fatal, predicts = load_failure(case, package)
        harmless = case.loads(package) and NEWER_PYTHON_API not in predicts
        if found.fit == Agreement.OTHER_PATCH or harmless:
            why = "its files load with this torch all the same" if harmless else "so small a difference seldom matters"
            yield Hit(
                "note", f"{name} is for {found.wants}", [*evidence, why], [], cause=f"load:{package}", package=package
            )
            continue
        sure = found.fit == Agreement.OTHER_SERIES
        hit = _hit(
            package, "error" if fatal and sure else "warning", f"{name} is for another torch", evidence, predicts
        )
        yield hit._replace(certain=sure and (fatal or package != "torchvision"))


def _compares_minor(package: str, version: Numbers) -> bool:
    return version <= (0, 15, 2) if package == "torchvision" else version <= (2, 11, 0)


@rule(
    "companion/other-cuda",
    "A companion package was built with another CUDA",
    remedy="Reinstall it from the index that torch came from.",
    symptoms=[
        _different_cuda("torchvision"),
        _different_cuda("torchaudio"),
        Prediction(
            "OSError: libtorch_cuda.so: cannot open shared object file",
            r"lib(torch_cuda\w*|c10_cuda)\.so: cannot open shared object file",
        ),
    ],
    sources=[_VISION_EXTENSION, _AUDIO_EXTENSION],
)
def other_cuda(case: Case) -> Outcomes:
    """torchvision and torchaudio compare their CUDA with torch's when they are imported: major and minor up to
    torchvision 0.15.2 and torchaudio 2.11.0, and the major since. Beside a CPU torch, a CUDA build cannot load at all.
    """
    for package in ("torchvision", "torchaudio"):
        built = built_for(case, package) if package in case.env.packages else None
        if not built or not built.cuda:
            continue
        cuda, version = case.build.cuda, numbers(case.env.packages[package])
        if case.build.accelerator == "cpu" and not case.loads(package):
            yield _cuda_hit(case, package, built, None)
        elif cuda and (cuda != built.cuda if _compares_minor(package, version) else cuda[0] != built.cuda[0]):
            yield _cuda_hit(case, package, built, cuda)
    if "torchcodec" in case.env.packages and case.loads("torchcodec") is None:
        major, cuda = pypi_cuda_major(case, "torchcodec"), case.build.cuda
        if major and cuda and cuda[0] != major and not has_cuda_libraries(case, major):
            evidence = [
                f"torchcodec {case.env.packages['torchcodec']} needs CUDA {major}, if it is PyPI's default build",
                f"{case.torch_name} has CUDA {dotted(cuda)}",
            ]
            predicts = [NO_CODEC, Prediction.literal(f"libnvrtc.so.{major}: cannot open shared object file")]
            hit = _hit("torchcodec", "warning", "torchcodec was built with another CUDA than torch", evidence, predicts)
            yield hit._replace(certain=False)


def _cuda_hit(case: Case, package: str, built: BuiltFor, cuda: Series | None) -> Hit:
    name, own = f"{package} {case.env.packages[package]}", built.cuda or (0, 0)
    evidence = [
        f"{name} has CUDA {dotted(own)}" + ", if it is PyPI's default build" * built.presumed,
        f"{case.torch_name} " + (f"has CUDA {dotted(cuda)}" if cuda else "is a CPU build"),
    ]
    fatal, predicts = load_failure(case, package)
    no_library = Prediction(
        f"OSError: {f'libcudart.so.{own[0]}' if cuda else 'libtorch_cuda.so'}: cannot open shared object file",
        r"lib(cudart|torch_cuda|c10_cuda)[\w.]*: cannot open shared object file",
    )
    if cuda and (cuda[0] == own[0] or case.loads(package)):
        fatal, predicts = package == "torchvision", [_different_cuda(package)]
    else:  # the versions are compared only once the extension has found its own CUDA's runtime
        compared = [_different_cuda(package)] if cuda else []
        first = [*compared, no_library] if has_cuda_libraries(case, own[0]) else [no_library, *compared]
        predicts = first + predicts
    sure = not built.presumed and not case.build.presumed
    summary = f"{package} was built " + ("with another CUDA than torch" if cuda else "for CUDA, and torch was not")
    return _hit(package, "error" if fatal and sure else "warning", summary, evidence, predicts)._replace(certain=sure)


@rule(
    "companion/cpu-only",
    "torchvision was built without CUDA, beside a CUDA torch",
    remedy="Reinstall torchvision from the index that torch came from.",
    symptoms=[NO_CUDA_OPS],
    sources=[_VISION_EXTENSION],
)
def cpu_only(case: Case) -> Outcomes:
    """Its models and transforms work, but its operators (`nms`, `roi_align`) refuse tensors on the GPU."""
    built = built_for(case, "torchvision") if numbers(case.env.packages.get("torchvision")) >= (0, 3) else None
    if built and not built.cuda and case.build.accelerator == "cuda":
        name = f"torchvision {case.env.packages['torchvision']}"
        evidence = [f"{name} is a CPU build" + ", if it is PyPI's default for Windows" * built.presumed]
        hit = _hit("torchvision", "warning", "torchvision has no GPU operators", evidence, [NO_CUDA_OPS])
        yield hit._replace(certain=False)
