"""Which cuDNN, CUDA runtime, cuBLAS and NCCL will load, and what stands in front of the right one."""

from envaudit.model.binaries import Library, LoadFault
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import (
    failure_hit,
    whence,
)
from envaudit.rules.rule import Hit

NAMES = {"cudart": "CUDA runtime", "cublas": "cuBLAS", "nccl": "NCCL"}
UNSHADOW = "Take that folder off LD_LIBRARY_PATH, or that file off LD_PRELOAD: torch brings its own libraries."


def libraries(case: Case) -> tuple[Library, ...]:
    return case.env.binaries.libraries if case.env.binaries else ()


def library_name(case: Case, stem: str) -> Library | None:
    return case.env.binaries.library(stem) if case.env.binaries else None


def _through(library: Library | None) -> str:
    return " and ".join(dict.fromkeys(repair.subject for repair in (library.unshadowed_by if library else ())))


def shadow_hit(case: Case, faults: list[LoadFault]) -> Hit:
    supplier = faults[0].supplier
    return failure_hit(
        case, faults, f"{_through(supplier)} brings in another {supplier.name if supplier else 'library'}"
    )


def hiding(case: Case, name: str, library: Library) -> Hit:
    """The note that it is while nothing fails."""
    summary = f"{_through(library)} puts {name} {library.version} ahead of {library.hidden_version}"
    return Hit("note", summary, whence(case, library), [], from_files=True, repairs=library.unshadowed_by)


def hides_another_version(library: Library) -> bool:
    return bool(library.version and library.hidden_version and library.version != library.hidden_version)
