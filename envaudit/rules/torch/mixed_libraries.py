from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import failure_hit, failures
from envaudit.rules.common.pairing import NO_DLL_FOR_MODULE
from envaudit.rules.rule import Outcomes, pytorch_file, rule


@rule(
    "torch/mixed-libraries",
    "torch's own libraries do not fit together",
    needs=["binaries"],
    remedy="Uninstall torch until none is left, move what remains of its folder aside, and install it again.",
    symptoms=[
        Prediction(
            "ImportError: libtorch_python.so: undefined symbol: _ZN5torch...",
            r"lib(torch(_python|_cpu|_cuda)?|shm|c10_cuda)\.so: undefined symbol: _Z"
            r"|libtorch_python\.so: undefined symbol: _?Py|libtorch_global_deps\.so: cannot open",
        ),
        NO_DLL_FOR_MODULE,
    ],
    sources=[pytorch_file("torch/__init__.py")],
)
def mixed_libraries(case: Case) -> Outcomes:
    """An install that was cut short, or one made over another, leaves files of two builds in one folder."""
    for faults in failures(case, mixed_libraries.id):
        yield failure_hit(case, faults, "its files are not those of one build")
