from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.diagnoses import unloadable_module
from envaudit.rules.common.load_faults import LD_SO, NO_BITSANDBYTES, failures, package_hit
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/will-not-load",
    "A package's compiled files do not load beside this torch",
    needs=["binaries"],
    remedy="Install the build for this torch and CUDA, or rebuild the package against them.",
    symptoms=[
        Prediction(
            "ImportError: _C.so: undefined symbol: _ZN2at4_ops...",
            r"undefined symbol: (_Z[A-Z]*(2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_[a-z]|THP[A-Z])"
            r"|libc10\.so: cannot open",
        ),
        NO_BITSANDBYTES,
    ],
    sources=["https://github.com/Dao-AILab/flash-attention/issues/931", LD_SO],
    diagnose=unloadable_module,
)
def will_not_load(case: Case) -> Outcomes:
    """A compiled extension binds to the very functions of the torch that it was built against. This holds for any
    package that links to torch, one's own included.
    """
    for faults in failures(case, will_not_load.id):
        yield package_hit(case, faults)._replace(rule="extension/other-abi" if faults[0].other_abi else None)
