from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import CONVOLUTIONS, CUDNN_MIXED, CUDNN_PART, LD_SO, describe_library, failures
from envaudit.rules.common.loaded_libraries import (
    SHADOW_REMEDY,
    hides_another_version,
    loaded_libraries,
    loaded_library,
    shadow_hit,
    shadow_note,
)
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule


@rule(
    "cudnn/shadowed",
    "Another cuDNN loads in place of torch's, in whole or in part",
    needs=["binaries"],
    remedy=SHADOW_REMEDY,
    symptoms=[
        Prediction(
            "Could not load library libcudnn_cnn_train.so.8. Error: "
            "undefined symbol: ..., version libcudnn_cnn_infer.so.8",
            r"undefined symbol: \S+, version libcudnn_",
        ),
        CUDNN_MIXED,
    ],
    sources=[pytorch_issue(119989), pytorch_issue(188892), LD_SO],
)
def shadowed(case: Case) -> Outcomes:
    """libcudnn opens its other libraries by name on first use, and those searches try LD_LIBRARY_PATH first, and the
    system last. Its parts work only with those of their own release.
    """
    for faults in failures(case, shadowed.id):
        yield shadow_hit(case, faults)
    cudnn = loaded_library(case, "cudnn")
    if cudnn and hides_another_version(cudnn):
        yield shadow_note(case, "cuDNN", cudnn)._replace(cause="cudnn-version")
    for part in loaded_libraries(case):
        if part.stem.startswith("cudnn_") and cudnn and part.version and cudnn.version not in (None, part.version):
            yield Hit(
                "warning",
                f"cuDNN {cudnn.version} will open a part of cuDNN {part.version}",
                describe_library(case, part),
                [CUDNN_MIXED, CUDNN_PART],
                features=CONVOLUTIONS,
                cause="cudnn-parts",
                from_files=True,
                remedy=None if part.unshadowed_by else "Remove the other cuDNN, or install one that has all its parts.",
                repairs=part.unshadowed_by,
            )
