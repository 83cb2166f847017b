from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import CUDNN_MIXED, CUDNN_PART, failure_hit, failures, library_at_fault
from envaudit.rules.rule import Outcomes, pytorch_issue, rule


@rule(
    "cudnn/sublibrary",
    "A part of cuDNN does not load",
    needs=["binaries"],
    remedy="Reinstall cuDNN, and install what its libraries need (zlib).",
    symptoms=[
        CUDNN_PART,
        CUDNN_MIXED,
        Prediction(
            "Invalid handle. Cannot load symbol cudnnCreateTensorDescriptor",
            r"(Could not|Cannot) load symbol cudnn|undefined symbol: cudnn[A-Z]|Could not locate cudnn\w+\.dll",
        ),
    ],
    sources=["https://github.com/ultralytics/ultralytics/issues/17170", pytorch_issue(119989)],
)
def sublibrary(case: Case) -> Outcomes:
    """From version 8, libcudnn opens the libraries that do the work on first use. `import torch` succeeds without
    them, and the first convolution ends the process.
    """
    for faults in failures(case, sublibrary.id):
        state = "missing" if faults[0].kind == "library" else "of another release"
        yield failure_hit(case, faults, f"{library_at_fault(faults)} is {state}")
