from envaudit.model.findings import Prediction
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.common.companion import VISION_EXTENSION, companion_hit
from envaudit.rules.common.pairing import (
    built_for,
)
from envaudit.rules.rule import Outcomes, rule

NO_CUDA_OPS = Prediction(
    "NotImplementedError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.",
    r"Could not run 'torch(vision|audio)::\w+' with arguments from the 'CUDA' backend",
)


@rule(
    "companion/cpu-only",
    "torchvision was built without CUDA, beside a CUDA torch",
    needs=["binaries"],
    remedy="Reinstall torchvision from the index that torch came from.",
    symptoms=[NO_CUDA_OPS],
    sources=[VISION_EXTENSION],
)
def cpu_only(case: Case) -> Outcomes:
    """Its models and transforms work, but its operators (`nms`, `roi_align`) refuse tensors on the GPU."""
    built = built_for(case, "torchvision") if numbers(case.env.packages.get("torchvision")) >= (0, 3) else None
    if built and not built.cuda and case.build.accelerator == "cuda":
        name = f"torchvision {case.env.packages['torchvision']}"
        evidence = [f"{name} is a CPU build" + ", if it is PyPI's default for Windows" * built.presumed]
        hit = companion_hit("torchvision", "warning", "torchvision has no GPU operators", evidence, [NO_CUDA_OPS])
        yield hit._replace(certain=False)
