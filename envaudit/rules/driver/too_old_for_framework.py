from envaudit.knowledge.cuda import driver_runs
from envaudit.model.versions import dotted
from envaudit.rules.case import Case
from envaudit.rules.common.driver import INSUFFICIENT, MINOR_COMPATIBILITY, describe_driver, supported_cuda
from envaudit.rules.common.frameworks import SOURCES, candidates, cuda_name, cuda_series, installed
from envaudit.rules.rule import Needs, Outcomes, rule


@rule(
    "driver/too-old-for-framework",
    "The driver is too old for another framework's CUDA",
    needs=["packages_complete", "driver.version"],
    remedy="Upgrade the driver, or install a release of the framework for an older CUDA.",
    symptoms=[INSUFFICIENT],
    sources=[MINOR_COMPATIBILITY, *SOURCES],
)
def too_old_for_framework(case: Case) -> Outcomes:
    """TensorFlow, JAX, ONNX Runtime and CTranslate2 are each built for one CUDA major, whatever torch's is. With a
    driver for an older major they fail, or run on the CPU.
    """
    for package, version, build in candidates(case):
        if not build:
            yield Needs(f"the CUDA and cuDNN that {package} {version} was built for: the matrices do not list it")
    supported = supported_cuda(case)
    for each in installed(case):
        if not supported:
            yield Needs("the driver's version (--driver)")
        elif not driver_runs(supported, cuda_series(each.build)):
            cuda = cuda_name(each.build)
            yield each.hit(
                case,
                "warning",
                f"The driver is too old for {each.framework.name} to use the GPU",
                [f"{each} is built for CUDA {cuda}; {describe_driver(case)} supports up to {dotted(supported)}"],
                [INSUFFICIENT],
            )
