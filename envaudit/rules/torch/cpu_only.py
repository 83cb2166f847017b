from envaudit.knowledge.build import is_untagged_pip, is_yet_to_install
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.common.torch import GET_STARTED
from envaudit.rules.families import GPU_WORK
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule


@rule(
    "torch/cpu-only",
    "torch was built without CUDA",
    needs=["torch.accelerator"],
    probe=GPU_WORK,
    remedy="Replace it with a CUDA build.",
    symptoms=[
        Prediction(
            "AssertionError: Torch not compiled with CUDA enabled",
            r"Torch not compiled with CUDA enabled|PyTorch is not linked with support for cuda devices"
            r"|torch\._C' has no attribute '_cuda_setDevice|Could not run 'aten::\S+' with arguments from the 'CUDA'",
        ),
        Prediction(
            "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False.",
            r"deserialize object on a CUDA device but torch\.cuda\.is_available\(\) is False",
        ),
        Prediction(
            "RuntimeError: Distributed package doesn't have NCCL built in",
            r"Distributed package doesn't have NCCL\W{1,4}built in",
        ),
    ],
    sources=[GET_STARTED, pytorch_file("torch/cuda/__init__.py")],
)
def cpu_only(case: Case) -> Outcomes:
    """PyPI's wheels for Windows are CPU builds, and conda's solver picks one when it cannot satisfy the CUDA one."""
    left_to_index = is_yet_to_install(case.env) and is_untagged_pip(case.env)
    if case.build.accelerator != "cpu":
        if left_to_index and (why := case.env.unknown.get("host.os")):
            yield Needs(f"the operating system, since PyPI's torch for Windows is CPU-only: {why}", asked=True)
        return
    presumed = case.build.presumed
    how = ", if it is PyPI's default for this platform" if presumed else ""
    evidence = [f"{case.torch_name} is a CPU build{', as its index serves it' if left_to_index else how}"]
    if case.gpus or case.env.target:
        summary = f"This torch is CPU-only, so it cannot use {labels(case.gpus) or 'a GPU'}"
        yield Hit("warning" if presumed else "error", summary, evidence, package="torch")
    else:
        yield Hit("note", "This torch is CPU-only", evidence, package="torch")
