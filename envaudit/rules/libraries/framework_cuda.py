from envaudit.rules.case import Case
from envaudit.rules.common.frameworks import (
    JAX_REFUSES,
    NO_DLOPEN,
    SOURCES,
    ctranslate2_lacks_cublas,
    cuda_name,
    cuda_serves,
    cudas_wanted,
    frameworks_hit,
    installed,
    listing,
    provider_lacks,
    severity_without_library,
)
from envaudit.rules.rule import Needs, Outcomes, rule

_ALSO_FOR_CPUS = ("tensorflow", "ctranslate2")


@rule(
    "libraries/framework-cuda",
    "Another framework needs the libraries of another CUDA",
    needs=["binaries"],
    remedy="Put that CUDA's libraries on the library path, or give the framework an environment of its own.",
    symptoms=[*provider_lacks("libcublasLt.so.11"), *ctranslate2_lacks_cublas(12), NO_DLOPEN, JAX_REFUSES],
    sources=SOURCES,
)
def cuda_libraries(case: Case) -> Outcomes:
    """These frameworks do not carry CUDA's libraries. They load those of one major by name, often the ones that torch
    brought, and another major cannot stand in. Most then run on the CPU after one line in the log.
    """
    for each in installed(case):
        found, cuda = cudas_wanted(case), cuda_name(each.build)
        if any(cuda_serves(version, each.build) for version in found):
            continue
        if not found and not (case.env.packages_complete and case.is_absent("toolkit.version")):
            yield Needs(f"the CUDA libraries that {each.package} would load")
            continue
        for_cpu = not found and each.package in _ALSO_FOR_CPUS
        yield frameworks_hit(
            each,
            case,
            "note" if for_cpu else severity_without_library(each, case),
            f"{each.framework.name} needs CUDA {cuda}'s libraries to use the GPU",
            [
                f"PyPI's {each} loads CUDA {cuda}; {listing('CUDA', found) if found else 'none is installed here'}",
                "a copy elsewhere on the library path would serve",
            ],
            each.framework.lacks_cuda(each.build.cuda[0]),
        )
