from envaudit.model.findings import Prediction
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.common.companion import VISION_EXTENSION, mismatch_hit
from envaudit.rules.common.pairing import built_for, unknown_build
from envaudit.rules.rule import Outcomes, rule

NO_CUDA_OPS = Prediction(
    "NotImplementedError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.",
    r"Could not run 'torch(vision|audio)::\w+' with arguments from the 'CUDA' backend",
)


@rule(
    "companion/cpu-only",
    "torchvision was built without CUDA, beside a CUDA torch",
    needs=["torch.accelerator", "packages.torchvision"],
    remedy="Reinstall torchvision from the index that torch came from.",
    symptoms=[NO_CUDA_OPS],
    sources=[VISION_EXTENSION],
)
def cpu_only(case: Case) -> Outcomes:
    """Its models and transforms work, but its operators (`nms`, `roi_align`) refuse tensors on the GPU."""
    if numbers(case.env.packages.get("torchvision")) < (0, 3) or case.build.accelerator not in (None, "cuda"):
        return
    yield from unknown_build(case, "torchvision")
    built = built_for(case, "torchvision")
    if built and not built.cuda and case.build.accelerator == "cuda":
        doubt = ", if it is PyPI's default for Windows" if built.presumed else ""
        evidence = [f"{case.named('torchvision')} is a CPU build{doubt}"]
        yield mismatch_hit("torchvision", "torchvision has no GPU operators", evidence, [NO_CUDA_OPS], certain=False)
