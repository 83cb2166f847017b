"""What runs on what. Rules ask this of the installed build, and the solver of each published one."""

from enum import Enum

from envaudit.knowledge.build import Variant
from envaudit.knowledge.cuda import BRANCH_WIDTH, CudaRelease, CudnnRelease
from envaudit.knowledge.matrices import Matrices
from envaudit.knowledge.torch import TorchRelease
from envaudit.model.architectures import Coverage, coverage, parse_all
from envaudit.model.versions import Series, series

_AMPERE, _FIRST_CUDA_FOR_AMPERE = (8, 0), (11, 0)


class Service(Enum):
    """How one variant serves one GPU."""

    CUBIN = "cubin"
    PTX = "ptx"
    NONE = "none"
    UNKNOWN = "unknown"


def service(variant: Variant, capability: Series, matrices: Matrices) -> Service:
    toolkit = matrices.cuda.get(variant.cuda)
    if toolkit and capability < toolkit.lowest_capability:
        return Service.NONE
    if variant.cuda and variant.cuda < _FIRST_CUDA_FOR_AMPERE and capability >= _AMPERE:
        return Service.NONE  # whatever PTX it has: its cuDNN and cuBLAS fail there
    targets = parse_all(variant.architectures or ())
    covered = coverage(variant.architectures or (), capability, variant.cuda)
    if covered == Coverage.CUBIN:
        return Service.CUBIN
    if not targets or variant.partial:
        return Service.UNKNOWN
    if covered == Coverage.NONE:
        return Service.NONE
    newest_cubin = max((target.capability[0] for target in targets if not target.ptx), default=0)
    newest_ptx = max(target.capability[0] for target in targets if target.ptx)
    # Official builds once kept PTX for their oldest GPU. Nothing else in them knows a later generation.
    return Service.NONE if newest_ptx < newest_cubin < capability[0] else Service.PTX


def cudnn_that_dropped(version: str | None, capability: Series, matrices: Matrices) -> CudnnRelease | None:
    """The line of this cuDNN version, if the GPU is too old for it. An unlisted version counts as the line before."""
    wanted = series(version) or (0, 0)
    line = max((each for each in matrices.cudnn if each <= wanted), default=None)
    return matrices.cudnn[line] if line and capability < matrices.cudnn[line].lowest_capability else None


def first_toolkit(capability: Series, matrices: Matrices) -> CudaRelease | None:
    """The CUDA that came with this GPU. Its driver is the first to know the GPU."""
    return matrices.cuda.get(matrices.gpus.first_cuda(capability))


def driver_dropped(branch: int, capability: Series, matrices: Matrices) -> bool:
    last = matrices.gpus.last_driver(capability)
    return last is not None and branch >= last + 2 * BRANCH_WIDTH


def python_runs(python: Series, release: TorchRelease) -> bool:
    return release.python_min <= python <= release.python_max


def glibc_runs(glibc: Series, needed: Series | None) -> bool:
    return needed is None or glibc >= needed
