from envaudit.model.findings import Prediction
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import describe_library
from envaudit.rules.common.loaded_libraries import SHADOW_REMEDY, loaded_library
from envaudit.rules.rule import Hit, Outcomes, pytorch_file, rule


@rule(
    "libraries/mixed-cublas",
    "cuBLAS and cuBLASLt come from two releases",
    needs=["binaries"],
    remedy=SHADOW_REMEDY,
    symptoms=[
        Prediction(
            "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling cublasSgemm",
            r"CUBLAS_STATUS_(INVALID_VALUE|NOT_INITIALIZED) when calling",
        )
    ],
    sources=[pytorch_file("torch/__init__.py")],
)
def mixed_cublas(case: Case) -> Outcomes:
    """libcublas calls into libcublasLt through a private interface. It finds it by RUNPATH, so a system CUDA on
    LD_LIBRARY_PATH can supply that half while the wheel supplies the other.
    """
    front, back = loaded_library(case, "cublas"), loaded_library(case, "cublasLt")
    if not (front and back and front.version and back.version and case.loads("torch")):
        return
    if numbers(front.version)[:3] != numbers(back.version)[:3]:
        summary = f"cuBLAS {front.version} will load with cuBLASLt {back.version}"
        evidence, repairs = (
            [*describe_library(case, front), *describe_library(case, back)],
            back.unshadowed_by or front.unshadowed_by,
        )
        yield Hit("warning", summary, evidence, cause="version:cublas", from_files=True, repairs=repairs)
