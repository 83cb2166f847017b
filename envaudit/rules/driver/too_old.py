from envaudit.knowledge.cuda import driver_runs
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted
from envaudit.rules.case import Case
from envaudit.rules.common.driver import CUDA_START, INSUFFICIENT, MINOR_COMPATIBILITY, describe_driver, supported_cuda
from envaudit.rules.common.gpu_kernels import PRESUMED_BUILD
from envaudit.rules.driver.common import TORCH_SOURCE
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

NOT_SUPPORTED = Prediction(
    "UserWarning: cudaGetDeviceCount() returned cudaErrorNotSupported, likely using older driver",
    r"cudaGetDeviceCount\(\) returned cudaErrorNotSupported",
)


def _too_old_text(supported: Series) -> Prediction:
    found = 1000 * supported[0] + 10 * supported[1]
    text = f"RuntimeError: The NVIDIA driver on your system is too old (found version {found})."
    return Prediction(text, r"NVIDIA driver (on your system )?(is )?too old")


@rule(
    "driver/too-old",
    "The driver is too old for torch's CUDA",
    needs=["torch.version", "driver.version"],
    probe=GPU_WORK,
    remedy="Install a torch built for a CUDA that this driver runs, or upgrade the driver.",
    symptoms=[_too_old_text((12, 8)), INSUFFICIENT, NOT_SUPPORTED],
    sources=[MINOR_COMPATIBILITY, TORCH_SOURCE],
    decisive=True,
)
def too_old(case: Case) -> Outcomes:
    """A driver runs any older CUDA and, from CUDA 11 on, any newer minor of the major that it supports. With a newer
    major, `torch.cuda.is_available()` warns and returns False, so a job may fall back to the CPU unnoticed.
    """
    build, driver, supported = case.build, case.env.driver, supported_cuda(case)
    cudas = sorted({variant.cuda for variant in build.variants if variant.cuda})
    if not cudas:
        yield Needs("the CUDA that torch was built with" if build.variants else case.lack_of_cuda_build)
        return
    if not supported:
        yield Needs("the driver's version (--driver)")
        return
    refused = [cuda for cuda in cudas if not driver_runs(supported, cuda)]
    if not refused or case.env.torch.cuda_available:
        return
    if refused != cudas:
        yield Needs(
            f"which build of {case.torch_name} this is: the driver cannot run the CUDA {dotted(refused[0])} one"
        )
    elif not driver.cuda and case.matrices.cuda.is_beyond(driver.version):
        yield Needs(f"the CUDA that {describe_driver(case)} supports: it is newer than the matrices")
    else:
        yield _too_old_hit(case, supported, cudas[0])


def _too_old_hit(case: Case, supported: Series, cuda: Series) -> Hit:
    toolkit, name = case.matrices.cuda.get(cuda), describe_driver(case)
    needed = f", which needs driver {toolkit.minimum_driver(case.env.host.os)} or newer" if toolkit else ""
    evidence = [f"{name} supports CUDA up to {dotted(supported)}", f"{case.torch_name} has CUDA {dotted(cuda)}{needed}"]
    doubts = [PRESUMED_BUILD] if case.build.presumed else []
    if _may_use_unseen_compat(case):
        doubts.append("NVIDIA's images bring cuda-compat, which may bridge this on a datacenter GPU")
    predicts = [_too_old_text(supported), INSUFFICIENT]
    if case.env.host.os != "linux" and cuda >= (13, 0):
        predicts.insert(0 if case.env.host.os == "windows" else 2, NOT_SUPPORTED)
    summary = f"{name.capitalize()} cannot run CUDA {dotted(cuda)}"
    return Hit(
        "warning" if doubts else "error", summary, evidence + doubts, predicts, cause=CUDA_START, package="torch"
    )


def _may_use_unseen_compat(case: Case) -> bool:
    env = case.env
    if env.torch.installer != "ngc" or env.image or env.driver.cuda_status is not None:
        return False
    models = [case.matrices.gpus.find(gpu.name) for gpu in case.gpus]
    return all(not model or model.kind == "datacenter" for model in models)
