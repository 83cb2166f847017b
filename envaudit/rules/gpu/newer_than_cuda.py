from envaudit.knowledge.build import is_official
from envaudit.model.architectures import Coverage, coverage
from envaudit.model.findings import Prediction
from envaudit.model.versions import Series, dotted
from envaudit.rules.case import Case, GpuGroup
from envaudit.rules.common import gpu_kernels
from envaudit.rules.families import Trial
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_issue, rule

INVALID_ARGUMENT = Prediction(
    "THCudaCheck FAIL error=11 : invalid argument",
    r"cuda runtime error \(11\) : invalid argument|THCudaCheck FAIL.{0,120}error=11\b",
)
CUFFT = Prediction("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", r"CUFFT_INTERNAL_ERROR")
_ADA = (8, 9)


@rule(
    "gpu/newer-than-cuda",
    "The GPU is newer than torch's CUDA",
    needs=["torch.version", "gpus"],
    probe=Trial(("nvrtc", "fft"), on_gpu=True),
    remedy="Install a torch built with a CUDA that knows this GPU.",
    symptoms=[gpu_kernels.NVRTC, CUFFT, gpu_kernels.CUBLAS_FAILED, INVALID_ARGUMENT],
    sources=[pytorch_issue(87595), pytorch_issue(88038), pytorch_issue(48200), pytorch_issue(18620)],
)
def newer_than_cuda(case: Case) -> Outcomes:
    """Kernels for an earlier GPU of the same generation run, so most code works. What compiles at run time (`prod`,
    `erfinv`, TorchScript fusion), and libraries that choose their code by GPU (cuFFT, cuBLAS), can fail.
    """
    cudas = sorted({variant.cuda for variant in case.build.variants if variant.cuda})
    toolkits = [toolkit for cuda in cudas if (toolkit := case.matrices.cuda.get(cuda))]
    yield from gpu_kernels.unknown_cuda(case)
    if len(toolkits) < len(cudas):
        yield Needs(f"the GPUs that the CUDA of {case.torch_name} knows: the matrices do not list it", listed=False)
    if not cudas or len(toolkits) < len(cudas):
        return
    for gpu, capability in case.capabilities:
        unknown_to_cuda = all(capability > each.lowest_capability and not each.targets(capability) for each in toolkits)
        if unknown_to_cuda and gpu_kernels.served(case, capability) is not False:
            yield _newer_hit(case, gpu, capability, cudas[-1])


def _newer_hit(case: Case, gpu: GpuGroup, capability: Series, cuda: Series) -> Hit:
    first = case.matrices.gpus.first_cuda(capability)
    evidence = [
        f"{gpu}" + (f", which came with CUDA {dotted(first)}" if first else ""),
        f"{case.torch_name} has CUDA {dotted(cuda)}" + (" at most" if not case.build.cuda else ""),
    ]
    if cuda < (10, 0):
        predicts = [gpu_kernels.CUBLAS_FAILED, gpu_kernels.EXECUTION_FAILED, INVALID_ARGUMENT]
    else:
        predicts = [] if _caps_nvrtc_target(case, capability) else [gpu_kernels.NVRTC]
    features = ["torchscript"] if gpu_kernels.NVRTC in predicts else []
    breaks_fft = capability == _ADA and case.env.host.os != "windows" and cuda >= (11, 0)
    if breaks_fft:
        predicts, features = [*predicts, CUFFT], [*features, "fft"]
    if not any(coverage(each.architectures or (), capability) == Coverage.CUBIN for each in case.build.variants):
        predicts.append(gpu_kernels.NO_KERNEL_IMAGE)
    return Hit(
        "warning",
        f"The {gpu.label} is newer than this torch's CUDA {dotted(cuda)}",
        evidence,
        predicts,
        features,
        certain=breaks_fft and case.build.cuda == (11, 7) and case.uses("fft"),
        cause="ptx" if gpu in gpu_kernels.on_ptx_alone(case) else "newer-than-cuda",
        package="torch",
    )


def _caps_nvrtc_target(case: Case, capability: Series) -> bool:
    """Later releases ask NVRTC for the newest target that it knows, and not for the GPU's own."""
    fixed_in = {(8, 6): (1, 7, 1), _ADA: (1, 13, 0)}.get(capability)
    return bool(fixed_in and is_official(case.env) and case.build.release and case.build.release.torch >= fixed_in)
