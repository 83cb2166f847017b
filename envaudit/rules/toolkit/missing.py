from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.rule import Outcomes, rule
from envaudit.rules.toolkit.common import CPP_EXTENSION, build_hit, install_matching_toolkit


@rule(
    "toolkit/missing",
    "There is no nvcc to build extensions with",
    needs=["torch.accelerator", "toolkit.version"],
    remedy="Install the toolkit of torch's CUDA and point CUDA_HOME at it.",
    symptoms=[
        Prediction(
            "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
            r"CUDA_HOME (environment variable is not set|does not exist)"
            r"|No such file or directory: '\S*nvcc'|nvcc: (command )?not found|nvcc was not found",
        )
    ],
    sources=[CPP_EXTENSION],
)
def missing(case: Case) -> Outcomes:
    """torch looks in CUDA_HOME, CUDA_PATH, beside the nvcc on PATH, and in /usr/local/cuda."""
    if case.is_absent("toolkit.version") and case.build.accelerator == "cuda":
        where = f"{case.env.toolkit.path} has no nvcc" if case.env.toolkit.path else "no CUDA toolkit was found"
        yield build_hit(missing.title, [where])._replace(minor=True).by_hand(install_matching_toolkit(case))
