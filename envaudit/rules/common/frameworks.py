"""TensorFlow, JAX, ONNX Runtime and CTranslate2 against the driver, and the CUDA and cuDNN that they will load."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from envaudit.knowledge.cuda import MINOR_COMPATIBLE_FROM, driver_runs
from envaudit.knowledge.frameworks import FrameworkBuild, find_build
from envaudit.knowledge.packages import known_package
from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.versions import Numbers, Series, dotted, local_tag, numbers
from envaudit.rules.case import Case
from envaudit.rules.common.driver import supported_cuda
from envaudit.rules.rule import Hit, Needs

SOURCES = [
    "https://github.com/tensorflow/docs/blob/master/site/en/install/source.md",
    "https://github.com/jax-ml/jax/blob/main/docs/installation.md",
    "https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider",
    "https://github.com/OpenNMT/CTranslate2/blob/master/CHANGELOG.md",
]
_LAST_TENSORFLOW_FOR_WINDOWS_GPUS = (2, 10)
_FIRST_TENSORFLOW_WITH_GPU = (2, 1)
_TORCH_SHARES_CUDNN_FROM = (8, 3)
"""PyTorch's Linux builds link any older cuDNN statically: https://github.com/pytorch/builder/pull/951"""
NO_DLOPEN = Prediction(
    "Cannot dlopen some GPU libraries. Skipping registering GPU devices...", "Cannot dlopen some GPU libraries"
)
JAX_REFUSES = Prediction(
    "CUDA backend failed to initialize: Unable to use CUDA because of the following issues with CUDA components",
    r"CUDA backend failed to initialize|Unable to use CUDA because of the following issues",
)
_NO_PROVIDER = Prediction("Failed to create CUDAExecutionProvider.", r"Failed to create\s+CUDAExecutionProvider")


def provider_lacks(library: str) -> list[Prediction]:
    text = f"Failed to load library libonnxruntime_providers_cuda.so with error: {library}: cannot open shared object"
    regex = r"Failed to load library \S*libonnxruntime_providers_cuda\.so"
    regex += r"|(Error loading|when trying to load) .{0,300}onnxruntime_providers_cuda\.dll"
    return [Prediction(text, regex), _NO_PROVIDER]


def _provider_lacks_cuda(major: int) -> list[Prediction]:
    """The Linux builds for CUDA 13 need its runtime even to be imported."""
    text = f"ImportError: libcudart.so.{major}: cannot open shared object file: No such file or directory"
    at_import = [Prediction(text, rf"libcudart\.so\.{major}: cannot open")] if major >= 13 else []
    return [*provider_lacks(f"libcublasLt.so.{major}"), *at_import]


def ctranslate2_lacks_cublas(major: int) -> list[Prediction]:
    text = f"RuntimeError: Library libcublas.so.{major} is not found or cannot be loaded"
    return [Prediction(text, r"(?:libcublas\.so\.\d+|cublas64_\d+\.dll) is not found")]


def ctranslate2_lacks_cudnn(major: int) -> list[Prediction]:
    if major >= 9:
        text = "Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9.1, libcudnn_ops.so.9, libcudnn_ops.so}"
        return [Prediction(text, r"Unable to load any of \{libcudnn|Could not locate cudnn_\w+64_9\.dll")]
    text = "Could not load library libcudnn_ops_infer.so.8. Error: libcudnn_ops_infer.so.8: cannot open shared object"
    return [Prediction(text, r"libcudnn_\w+_infer\.so\.8: cannot open|Could not locate cudnn_\w+_infer64_8\.dll")]


class _Framework(NamedTuple):
    """How one framework is used, and what it prints when a library of some major is missing."""

    name: str
    features: tuple[str, ...]
    lacks_cuda: Callable[[int], list[Prediction]]
    lacks_cudnn: Callable[[int], list[Prediction]]


_TENSORFLOW = _Framework("TensorFlow", ("tensorflow", "tensorflow-gpu"), lambda _: [NO_DLOPEN], lambda _: [NO_DLOPEN])
JAX = _Framework("JAX", ("jax", "jaxlib", "flax"), lambda _: [JAX_REFUSES], lambda _: [JAX_REFUSES])
_ONNX_RUNTIME = _Framework(
    "ONNX Runtime",
    ("onnxruntime-gpu", "onnxruntime"),
    _provider_lacks_cuda,
    lambda major: provider_lacks(f"libcudnn.so.{major}"),
)
_CTRANSLATE2 = _Framework(
    "CTranslate2", ("ctranslate2", "faster-whisper", "whisperx"), ctranslate2_lacks_cublas, ctranslate2_lacks_cudnn
)
_PACKAGES = {
    "tensorflow": _TENSORFLOW,
    "tensorflow-gpu": _TENSORFLOW,
    "jax-cuda12-plugin": JAX,
    "jax-cuda13-plugin": JAX,
    "jaxlib": JAX,
    "onnxruntime-gpu": _ONNX_RUNTIME,
    "ctranslate2": _CTRANSLATE2,
}


class InstalledFramework(NamedTuple):
    """A framework's package that can use CUDA here."""

    package: str
    version: str
    framework: _Framework
    build: FrameworkBuild

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def hit(self, case: Case, severity: Severity, summary: str, evidence: list[str], predicts: list[Prediction]) -> Hit:
        """Never certain: a library may lie where a snapshot does not show it, and a job may mean to use the CPU."""
        other = _release_that_fits(self, case)
        return Hit(
            severity,
            summary,
            evidence,
            predicts,
            features=self.framework.features,
            certain=False,
            cause=f"framework:{self.package}",
            package=self.package,
            remedy=f"Install {other}, which loads the libraries that are here." if other else None,
            repairs=[Repair("install", other)] if other else (),
            sources=self.build.source.split("; "),
        )


def _release_that_fits(each: InstalledFramework, case: Case) -> str | None:
    """A requirement for the newest releases that would work here."""
    if each.framework is JAX:
        return None  # its plugin changes only together with jax and jaxlib
    rows = [row for row in case.matrices.frameworks if row.package == each.package]
    supported, cudas, cudnns = supported_cuda(case), cudas_present(case), cudnns_present(case)
    for row in reversed(rows):
        has_cuda = any(cuda_serves(version, row) for version in cudas)
        has_cudnn = not row.cudnn or any(cudnn_serves(version, row) for version in cudnns)
        if has_cuda and has_cudnn and (not supported or driver_runs(supported, cuda_series(row))):
            return row.package + row.versions
    return None


def _is_cuda_wheel(package: str, case: Case) -> bool:
    """conda builds its own, and installs the libraries that they need."""
    env, version = case.env, case.env.packages[package]
    installed = env.distribution(package)
    if env.host.os == "macos" or (installed and installed.installer == "conda") or "nv" in local_tag(version):
        return False
    if package == "jaxlib":
        return local_tag(version).startswith("cuda")
    if _PACKAGES[package] is not JAX and env.host.machine not in (None, "x86_64"):
        return False  # PyPI's builds for Arm are for the CPU, and Jetson's come from NVIDIA
    if package == "tensorflow":
        too_new = env.host.os == "windows" and numbers(version)[:2] > _LAST_TENSORFLOW_FOR_WINDOWS_GPUS
        return numbers(version) >= _FIRST_TENSORFLOW_WITH_GPU and not too_new and "tensorflow-gpu" not in env.packages
    return True


def candidates(case: Case) -> Iterator[tuple[str, str, FrameworkBuild | None]]:
    for package in _PACKAGES:
        if (version := case.env.packages.get(package)) and _is_cuda_wheel(package, case):
            yield package, version, find_build(case.matrices.frameworks, package, version)


def installed(case: Case) -> list[InstalledFramework]:
    return [
        InstalledFramework(name, version, _PACKAGES[name], build) for name, version, build in candidates(case) if build
    ]


def unlisted(case: Case) -> list[Needs]:
    """For the releases that the matrices lack. The driver's rule for frameworks names them in reports."""
    missing = (f"{name} {version}" for name, version, build in candidates(case) if not build)
    return [Needs(f"the CUDA and cuDNN that {each} was built for", listed=False) for each in missing]


def cuda_series(build: FrameworkBuild) -> Series:
    major, minor, *_ = *build.cuda, 0
    return major, minor


def cuda_name(build: FrameworkBuild) -> str:
    """`12`, or `10.1` from the time when every minor had libraries of its own."""
    return dotted(build.cuda[:1] if build.cuda[0] >= MINOR_COMPATIBLE_FROM else build.cuda)


def cudas_present(case: Case) -> dict[Numbers, str]:
    """The versions of the CUDA libraries at hand, and what brings each."""
    env = case.env
    found = {numbers(env.toolkit.version)[:2]: "the CUDA toolkit"}
    for name, version in env.packages.items():
        if known_package(name).stands_for == "cuda-runtime":
            found[numbers(version)[:2]] = name
        elif name.startswith("nvidia-cublas"):
            found.setdefault(numbers(version)[:2], name)
    for variant in case.build.variants:
        found[variant.cuda or ()] = case.torch_name
    return {version: origin for version, origin in found.items() if version}


def cudnns_present(case: Case) -> dict[Numbers, str]:
    """The same for cuDNN. Where torch's build is not known, every one that it could have is counted."""
    env = case.env
    found = {
        numbers(version)[:3]: name
        for name, version in env.packages.items()
        if name.startswith("nvidia-cudnn-cu") or name == "cudnn"
    }
    shipped = [] if found else [variant.cudnn for variant in case.build.variants]
    for version in [env.cudnn.version] if env.cudnn.version else shipped:
        if not _is_inside_torch(numbers(version), case):
            found.setdefault(numbers(version)[:3], case.torch_name if case.build.variants else "this environment")
    return {version: origin for version, origin in found.items() if version}


def _is_inside_torch(cudnn: Numbers, case: Case) -> bool:
    """Then no other framework can load it."""
    is_linux_release = case.build.release and case.env.host.os != "windows"
    shipped = {numbers(variant.cudnn)[:2] for variant in case.build.variants}
    return bool(is_linux_release) and cudnn[:2] in shipped and cudnn < _TORCH_SHARES_CUDNN_FROM


def describe_present(library: str, found: dict[Numbers, str]) -> str:
    """`there is CUDA 13.0 (torch 2.11.0)`."""
    return f"there is {library} " + ", ".join(f"{dotted(version)} ({origin})" for version, origin in found.items())


def severity_without_library(each: InstalledFramework, case: Case) -> Severity:
    """Beside torch, TensorFlow is mostly there for TensorBoard or datasets, and carries on with the CPU."""
    return "note" if each.package == "tensorflow" and case.env.torch.version else "warning"


def cuda_serves(found: Numbers, build: FrameworkBuild) -> bool:
    return found[0] == build.cuda[0] if found[0] >= MINOR_COMPATIBLE_FROM else found == build.cuda


def cudnn_serves(found: Numbers, build: FrameworkBuild) -> bool:
    """A version known only by its major gets the benefit of the doubt."""
    return found[0] == build.cudnn[0] and found >= build.cudnn[: len(found)]
