"""Which build of torch an environment has.

A snapshot may state the build in full, or give no more than a version. This narrows the official builds down to those
that fit what it states. A rule then decides only where all of them agree.
"""

import re
from typing import NamedTuple

from envaudit.knowledge.matrices import Matrices
from envaudit.knowledge.torch import TorchBuild, TorchRelease, release_numbers
from envaudit.model.architectures import sm
from envaudit.model.platforms import machine_of
from envaudit.model.snapshot import DECLARING_SOURCES, DERIVED, WHAT_IF, Environment
from envaudit.model.versions import Series, is_prerelease, local_tag, numbers, series

LAST_OFFICIAL_CONDA = (2, 5)
"""Later conda packages are conda-forge's or Anaconda's, which choose their own architectures."""
PYPI_DEFAULT = "PyPI's default build of this release"
_NGC_DROPS_VOLTA_AT = (12, 8)
_FIRST_TAGGED_ARM_BUILD = (2, 6)
_OFFICIAL_TAG = re.compile(r"cu[0-9]|rocm|xpu|cpu|$")
_PRIVATE_VERSION = re.compile(r"[0-9.]+(a0|\.post[0-9]{3})")
"""A checkout calls itself `2.8.0a0`, and conda-forge's builds `2.5.1.post303`."""


class Variant(NamedTuple):
    """One build that it could be."""

    cuda: Series | None
    architectures: tuple[str, ...] | None
    cudnn: str | None = None
    source: str | None = None
    partial: bool = False
    """Whether it may have more architectures than these."""
    inferred: bool = False
    """Whether its architectures were taken from the builds around it, not read from its own wheel or script."""


class Build(NamedTuple):
    """What is known of the installed torch."""

    accelerator: str | None
    variants: tuple[Variant, ...]
    """Never empty for a build that may be a CUDA one."""
    release: TorchRelease | None
    """For an official release; not for a nightly or a build from source."""
    presumed: bool = False
    """Whether it is only taken to be PyPI's default because its version names no other build."""

    @property
    def cuda(self) -> Series | None:
        """The CUDA it was built with, where every variant has the same."""
        cudas = {variant.cuda for variant in self.variants}
        return cudas.pop() if len(cudas) == 1 else None

    @property
    def cudnn(self) -> str | None:
        """The cuDNN that it ships with, where every variant has the same."""
        versions = {variant.cudnn for variant in self.variants if variant.cudnn}
        return versions.pop() if len(versions) == 1 else None


def is_official(env: Environment) -> bool:
    """Could this be one of PyTorch's own releases or nightlies?"""
    torch, conda = env.torch, env.distribution("torch")
    if torch.installer in ("source", "ngc") or _PRIVATE_VERSION.match(torch.version or ""):
        return False
    if torch.installer == "conda":
        # PyTorch's builds are named like `py3.10_cuda11.8_cudnn8.7.0_0`, and others' like `gpu_cuda118py310h...`.
        maker = (conda.channel or conda.build) if conda else None
        return (series(torch.version) or (0, 0)) <= LAST_OFFICIAL_CONDA and (maker or "py").startswith("py")
    return bool(_OFFICIAL_TAG.match(local_tag(torch.version)))


def is_yet_to_install(env: Environment) -> bool:
    """Is torch only declared, so that nothing shows that it can be installed?"""
    return env.source in DECLARING_SOURCES or env.origins.get("torch") == WHAT_IF


def is_beyond(env: Environment, matrices: Matrices) -> bool:
    """Is this torch newer than the matrices? Even a patch release may change its kernels and its libraries."""
    return release_numbers(env.torch.version) > matrices.newest_torch


def has_jetson(env: Environment, matrices: Matrices) -> bool:
    models = (matrices.gpus.find(gpu.name) for gpu in env.gpus or ())
    return any(model and model.kind == "jetson" for model in models)


def platform(env: Environment, matrices: Matrices) -> tuple[str | None, str]:
    """The tables' name for the OS, and the machine type: as stated, else as the GPUs imply, else x86_64."""
    os = "linux" if env.host.os == "wsl" else env.host.os
    implied = (model.machine for gpu in env.gpus or () if (model := matrices.gpus.find(gpu.name)))
    return os, machine_of(env.host.machine or next(filter(None, implied), "x86_64"))


def identify_build(env: Environment, matrices: Matrices) -> Build:
    torch, cudas = env.torch, _stated_cudas(env, matrices)
    official = is_official(env)
    is_release = official and not is_prerelease(torch.version)
    release = matrices.torch_releases.get(release_numbers(torch.version)) if is_release else None
    if "torch" not in env.absent and torch.accelerator not in (None, "cuda"):
        return Build(torch.accelerator, (), release)
    if "torch" in env.absent or not (torch.version or cudas or torch.architectures):
        return Build(None, (), None)
    if torch.installer == "ngc":
        return Build("cuda", (_ngc_variant(env, matrices),), None)

    # JetPack's wheels carry the official version numbers, with no tag and with other kernels.
    maybe_jetpack = not local_tag(torch.version) and has_jetson(env, matrices)
    rows = _fitting_rows(env, matrices, release, cudas) if official and not maybe_jetpack else []
    accelerator, presumed = "cuda" if cudas or torch.architectures else None, False
    if release and is_untagged_pip(env) and not accelerator and not maybe_jetpack:
        default = [row for row in rows if row.index_name == "pypi"]
        if not default and not torch.cuda_available:  # PyPI has CPU builds for Windows, and long had for Arm
            untagged_elsewhere = platform(env, matrices)[1] == "aarch64" and release.torch < _FIRST_TAGGED_ARM_BUILD
            return Build("cpu", (), release, _is_presumed(env, untagged_elsewhere))
        rows, accelerator, presumed = default or rows, "cuda", bool(default) and _is_presumed(env)
    variants = [
        Variant(row.cuda, row.architectures, row.cudnn or None, row.source, inferred=row.confidence == "inferred")
        for row in rows
    ]
    if not release:
        variants = [variant._replace(cudnn=None) for variant in variants]
    variants = variants or [Variant(cuda, None) for cuda in cudas] or [Variant(None, None)]
    if torch.architectures:
        variants = [
            variant._replace(architectures=torch.architectures, source=None, inferred=False) for variant in variants
        ]
    return Build(accelerator, tuple(dict.fromkeys(variants)), release, presumed)


def is_untagged_pip(env: Environment) -> bool:
    """Then it came from PyPI, unless whoever wrote its version down left the tag out."""
    return env.torch.installer == "pip" and not local_tag(env.torch.version) and "torch.cuda" not in env.unknown


def _is_presumed(env: Environment, untagged_elsewhere: bool = False) -> bool:
    """A torch that is yet to be installed has lost no tag, and is for Linux unless another system is named."""
    return not is_yet_to_install(env) and (untagged_elsewhere or env.host.os not in ("linux", "wsl"))


def _stated_cudas(env: Environment, matrices: Matrices) -> list[Series]:
    """The CUDA that the snapshot gives; for a bare `12`, each release of that major."""
    stated = numbers(env.torch.cuda)
    if not stated or env.origins.get("torch.cuda") == DERIVED + PYPI_DEFAULT:
        return []
    of_major = [row.cuda for row in matrices.cuda.rows if row.cuda[:1] == stated]
    return of_major or list(filter(None, [series(env.torch.cuda)]))


def _fitting_rows(
    env: Environment, matrices: Matrices, release: TorchRelease | None, cudas: list[Series]
) -> list[TorchBuild]:
    os, machine = platform(env, matrices)
    rows = [
        row
        for row in (matrices.builds_of(release.torch) if release else matrices.torch_builds)
        if row.machine == machine and os in (None, row.os) and (not cudas or row.cuda in cudas)
    ]
    version = release_numbers(env.torch.version)
    if not version:
        return rows if cudas else []
    if not is_prerelease(env.torch.version) and (exact := [row for row in rows if row.torch == version]):
        return exact
    if release or is_beyond(env, matrices):
        return []
    # A nightly, or a version that never was a release, lies between two releases.
    before = max((row.torch for row in rows if row.torch < version), default=None)
    after = min((row.torch for row in rows if row.torch >= version), default=None)
    return [row for row in rows if row.torch in (before, after)]


def _ngc_variant(env: Environment, matrices: Matrices) -> Variant:
    """NVIDIA's images support each discrete GPU that their CUDA knows: from Pascal on, since 25.01 from Turing."""
    cuda = series(env.torch.cuda)
    toolkit = matrices.cuda.get(cuda)
    if env.torch.architectures or not toolkit:
        return Variant(cuda, env.torch.architectures)
    lowest = (7, 5) if toolkit.cuda >= _NGC_DROPS_VOLTA_AT else (6, 0)
    discrete = {model.capability for model in matrices.gpus.rows if model.kind != "jetson"}
    names = tuple(sm(each) for each in sorted(discrete) if each >= lowest and toolkit.targets(each))
    source = "https://docs.nvidia.com/deeplearning/frameworks/pytorch-release-notes/rel_20-06.html"
    return Variant(cuda, names, None, source, partial=True)
