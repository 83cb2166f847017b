from envaudit.rules.case import Case, spans
from envaudit.rules.gpu.common import unjudged_gpus
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule

_VARIABLES = "https://docs.nvidia.com/deploy/topics/topic_5_2_1.html"


@rule(
    "gpu/not-offered",
    "A GPU that CUDA does not offer was not judged",
    needs=["gpus.name", "driver.visible_gpus"],
    remedy="If jobs are to use it, check again with a CUDA_VISIBLE_DEVICES that includes it.",
    sources=[_VARIABLES, pytorch_file("torch/cuda/__init__.py")],
)
def not_offered(case: Case) -> Outcomes:
    """A card that CUDA does not offer, such as an old one for the display, cannot fail a job. Indices in
    CUDA_VISIBLE_DEVICES count from the fastest GPU, and follow nvidia-smi's only with CUDA_DEVICE_ORDER=PCI_BUS_ID.
    """
    if unjudged := unjudged_gpus(case):
        chosen = case.env.variable("CUDA_VISIBLE_DEVICES")
        evidence = [f"GPU {index} is the {name}" for index, name in unjudged.items()]
        if chosen:
            evidence.append(f"CUDA_VISIBLE_DEVICES is {chosen!r}")
        yield Hit("note", f"CUDA does not offer GPU {spans(unjudged)}, so it was not judged", evidence)
