"""NVIDIA's libraries, and what a list of their wheels shows where the files were not read."""

from envaudit.knowledge.derive import uses_library_wheels
from envaudit.knowledge.libraries import required_libraries
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case

NCCL_SYMBOL = Prediction(
    "ImportError: libtorch_cuda.so: undefined symbol: ncclComm...", r"undefined symbol:? nccl[A-Z]"
)
NVIDIA_LIBRARY = (
    r"lib(cu(dart|blas|blasLt|dnn|fft|rand|solver|sparse|sparseLt|pti|file)|nccl|nv(JitLink|rtc|ToolsExt|shmem_host))"
)
NAMES = {"cudart": "CUDA runtime", "cublas": "cuBLAS", "nccl": "NCCL"}


def stated_libraries(case: Case) -> tuple[str, ...]:
    installed = case.env.distribution("torch")
    return required_libraries(installed.requires) if installed else ()


def judged_by_wheels(case: Case) -> bool:
    in_doubt = case.loads("torch") is None and not case.torch_has_imported
    return bool(case.build.release or stated_libraries(case)) and uses_library_wheels(case.env) and in_doubt


def pinned_nccl(case: Case) -> str:
    """The matrices give that of PyPI's build. Builds for an older CUDA may pin an older one."""
    release, cuda = case.build.release, case.build.cuda
    builds = case.matrices.builds_of(release.torch) if release else []
    is_same_major = cuda and any(row.index_name == "pypi" and row.cuda[0] <= cuda[0] for row in builds)
    return release.nccl if release and is_same_major else ""
