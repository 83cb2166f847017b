from envaudit.knowledge.build import Variant
from envaudit.model.architectures import Coverage, coverage, parse_all
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series
from envaudit.rules.case import Case, GpuGroup, labels
from envaudit.rules.common import gpu_kernels
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule

MAPPING_ERROR = Prediction("RuntimeError: cuDNN error: CUDNN_STATUS_MAPPING_ERROR", r"CUDNN_STATUS_MAPPING_ERROR")
_FIRST_CUDA_13_FOR_ORIN = (13, 2)


@rule(
    "gpu/no-kernels",
    "torch has no kernels for the GPU",
    needs=["torch.version", "gpus"],
    probe=GPU_WORK,
    repaired_by=["torch"],
    remedy="Install a torch build that has kernels for every GPU.",
    symptoms=[
        gpu_kernels.NO_KERNEL_IMAGE,
        gpu_kernels.start_up_warning("NVIDIA GeForce RTX 5090", (12, 0)),
        MAPPING_ERROR,
        gpu_kernels.EXECUTION_FAILED,
        gpu_kernels.CUBLAS_FAILED,
    ],
    sources=[pytorch_file("torch/cuda/__init__.py")],
    decisive=True,
)
def no_kernels(case: Case) -> Outcomes:
    """A kernel built for sm_XY runs on GPUs of the same major X and a minor of at least Y. torch only warns at
    start-up, and `is_available()` stays True. Old PTX does not save a build on a newer generation, because cuDNN and
    cuBLAS have limits of their own: the first call stalls for many minutes and then fails inside them.
    """
    if not case.build.variants:
        yield Needs(case.lack_of_cuda_build)
        return
    if not case.gpus:
        yield Needs("a GPU (--gpu)")
    unserved = []
    for gpu in case.gpus:
        if not gpu.capability:
            if not _is_lost(case, gpu):  # which is an error already
                yield Needs(f"the compute capability of the {gpu.label}")
        elif (answer := gpu_kernels.served(case, gpu.capability)) is None:
            which = "which build of {} this is" if len(case.build.variants) > 1 else "the architectures of {}"
            yield Needs(which.format(case.torch_name) + f", for the {gpu.label}")
        elif not answer:
            unserved.append((gpu, gpu.capability))
    if unserved:
        yield _no_kernels_hit(case, unserved)


def _is_lost(case: Case, group: GpuGroup) -> bool:
    return all("lost" in (gpu.faults or ()) for index, gpu in enumerate(case.env.gpus or ()) if index in group.indices)


def _no_kernels_hit(case: Case, unserved: list[tuple[GpuGroup, Series]]) -> Hit:
    variants, gpus = case.build.variants, [gpu for gpu, _ in unserved]
    evidence = [*map(str, gpus), gpu_kernels.describe_build(case)]
    if all(variant.inferred for variant in variants):
        evidence.append("that list is inferred from neighbouring builds, not read from this one")
    doubts = [gpu_kernels.PRESUMED_BUILD] if case.build.presumed else []
    if all(_may_run_under_newer_driver(case, capability) for _, capability in unserved):
        doubts.append("torch warns of this, but JetPack's driver for CUDA 13 has been seen to run sm_80 kernels there")
    warning = gpu_kernels.start_up_warning(gpus[0].name, unserved[0][1])
    in_libraries = [MAPPING_ERROR, gpu_kernels.EXECUTION_FAILED, gpu_kernels.CUBLAS_FAILED]
    predicts = [gpu_kernels.NO_KERNEL_IMAGE, warning]
    newer = [capability for _, capability in unserved if all(_is_newer(each, capability) for each in variants)]
    if newer and all(each.cuda and each.cuda < (11, 0) for each in variants):
        has_ptx = any(coverage(each.architectures or ["compute_20"], newer[0]) for each in variants)
        predicts = in_libraries + predicts if has_ptx else predicts + in_libraries
    elif newer and any(coverage(each.architectures or (), newer[0]) for each in variants):
        predicts += [gpu_kernels.EXECUTION_FAILED, gpu_kernels.CUBLAS_FAILED]
    return Hit(
        "warning" if doubts else "error",
        f"This torch has no kernels for {labels(gpus)}",
        evidence + doubts,
        predicts,
        cause="kernels",
        package="torch",
        entries=["cuda/cudnn-mapping-error"] if MAPPING_ERROR in predicts else [],
        sources=variants[0].source.split("; ") if variants[0].source and len(variants) == 1 else [],
    )


def _may_run_under_newer_driver(case: Case, capability: Series) -> bool:
    """Orin's first driver for CUDA 13 runs other Ampere kernels, also from a build for an earlier minor.

    Source: https://github.com/nvidia-holoscan/holohub/pull/1687
    """
    driver = case.driver_cuda or _FIRST_CUDA_13_FOR_ORIN
    return all(
        each.cuda
        and each.cuda[0] == driver[0]
        and coverage(each.architectures or (), capability, driver) == Coverage.CUBIN
        for each in case.build.variants
    )


def _is_newer(variant: Variant, capability: Series) -> bool:
    targets = parse_all(variant.architectures or ())
    return capability > targets[-1].capability if targets else capability >= (8, 0)
