from envaudit.rules.case import Case
from envaudit.rules.common import frameworks
from envaudit.rules.rule import Needs, Outcomes, rule

_ALSO_FOR_CPUS = ("tensorflow", "ctranslate2")


@rule(
    "libraries/framework-cuda",
    "Another framework needs the libraries of another CUDA",
    needs=["packages_complete"],
    remedy="Put that CUDA's libraries on the library path, or give the framework an environment of its own.",
    symptoms=[
        *frameworks.provider_lacks("libcublasLt.so.11"),
        *frameworks.ctranslate2_lacks_cublas(12),
        frameworks.NO_DLOPEN,
        frameworks.JAX_REFUSES,
    ],
    sources=frameworks.SOURCES,
)
def framework_cuda(case: Case) -> Outcomes:
    """These frameworks do not carry CUDA's libraries. They load those of one major by name, often the ones that torch
    brought, and another major cannot stand in. Most then run on the CPU after one line in the log.
    """
    yield from frameworks.unlisted(case)
    for each in frameworks.installed(case):
        found, cuda = frameworks.cudas_present(case), frameworks.cuda_name(each.build)
        if any(frameworks.cuda_serves(version, each.build) for version in found):
            continue
        if not found and not (case.env.packages_complete and case.is_absent("toolkit.version")):
            yield Needs(f"the CUDA libraries that {each.package} would load")
            continue
        present = frameworks.describe_present("CUDA", found) if found else "none is installed here"
        for_cpu = not found and each.package in _ALSO_FOR_CPUS
        severity = "note" if for_cpu else frameworks.severity_without_library(each, case)
        summary = f"{each.framework.name} needs CUDA {cuda}'s libraries to use the GPU"
        evidence = [f"PyPI's {each} loads CUDA {cuda}; {present}", "a copy elsewhere on the library path would serve"]
        yield each.hit(case, severity, summary, evidence, each.framework.lacks_cuda(each.build.cuda[0]))
