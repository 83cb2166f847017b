"""Which cuDNN, CUDA runtime, cuBLAS and NCCL will load, and what stands in front of the right one."""

from envaudit.model.binaries import Library, LoadFault
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import describe_library, failure_hit, library_at_fault
from envaudit.rules.rule import Hit

SHADOW_REMEDY = "Take that folder off LD_LIBRARY_PATH, or that file off LD_PRELOAD: torch brings its own libraries."


def loaded_libraries(case: Case) -> tuple[Library, ...]:
    return case.env.binaries.libraries if case.env.binaries else ()


def loaded_library(case: Case, stem: str) -> Library | None:
    return case.env.binaries.library(stem) if case.env.binaries else None


def _variables(library: Library | None) -> str:
    return " and ".join(dict.fromkeys(repair.subject for repair in (library.unshadowed_by if library else ())))


def shadow_hit(case: Case, faults: list[LoadFault]) -> Hit:
    return failure_hit(case, faults, f"{_variables(faults[0].supplier)} brings in another {library_at_fault(faults)}")


def shadow_note(case: Case, name: str, library: Library) -> Hit:
    """For a shadowed library with which nothing fails."""
    summary = f"{_variables(library)} puts {name} {library.version} ahead of {library.hidden_version}"
    return Hit("note", summary, describe_library(case, library), [], from_files=True, repairs=library.unshadowed_by)


def hides_another_version(library: Library) -> bool:
    return bool(library.version and library.hidden_version and library.version != library.hidden_version)
