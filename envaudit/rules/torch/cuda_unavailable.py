from envaudit.model.findings import Prediction
from envaudit.rules.case import Case, labels
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, rule


@rule(
    "torch/cuda-unavailable",
    "torch reported that CUDA is not available",
    needs=["torch.accelerator"],
    remedy="Run `envaudit check` on that machine: it asks the driver why.",
    symptoms=[
        Prediction(
            "RuntimeError: Torch is not able to use GPU",
            r"Torch is not able to use GPU|torch\.cuda\.is_available\(\) should be True",
        )
    ],
    sources=[pytorch_file("c10/cuda/CUDAFunctions.cpp")],
)
def cuda_unavailable(case: Case) -> Outcomes:
    """A paste records `torch.cuda.is_available()`. False, from a CUDA build beside a GPU, means that CUDA did not
    start, whatever the versions say.
    """
    if case.build.accelerator != "cuda" or case.env.torch.cuda_available:
        return
    if case.env.torch.cuda_available is False and case.gpus:
        evidence = ["torch.cuda.is_available() was False"]
        predicts = [
            Prediction("RuntimeError: No CUDA GPUs are available", r"No CUDA GPUs are available|CUDA initialization")
        ]
        summary = f"torch could not start CUDA on {labels(case.gpus)}"
        yield Hit("error", summary, evidence, predicts, cause="cuda-start", fallback=True)
    elif case.env.driver.cuda_status != 0:  # where the driver started CUDA, torch can
        yield Needs("what torch.cuda.is_available() said, and the GPUs", listed=False)
