from envaudit.knowledge.libraries import wheel_names
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import dotted, numbers
from envaudit.rules.case import Case
from envaudit.rules.libraries.common import NCCL_SYMBOL, judged_by_wheels, pinned_nccl
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule

_TOO_OLD = {
    "nvjitlink": Prediction(
        "ImportError: libcusparse.so.12: undefined symbol: __nvJitLink..., version libnvJitLink.so.12",
        r"undefined symbol: __nvJitLink|symbol __nvJitLink\w+,? version",
    ),
    "cudart": Prediction(
        "ImportError: libc10_cuda.so: undefined symbol: cudaNAME, version libcudart.so",
        r"undefined symbol: cuda\w+, version libcudart",
    ),
    "cupti": Prediction(
        "ImportError: libtorch_cpu.so: undefined symbol: cupti..., version libcupti.so", r"undefined symbol: cupti"
    ),
}


@rule(
    "libraries/wheel-too-old",
    "A CUDA library wheel is older than torch's",
    needs=["binaries"],
    remedy="Reinstall torch with its dependencies, so that it gets the versions it pins.",
    symptoms=[*_TOO_OLD.values(), NCCL_SYMBOL],
    sources=[pytorch_issue(111469)],
)
def wheel_too_old(case: Case) -> Outcomes:
    """Another package pinned an older release, which lacks functions that torch's libraries call."""
    cuda, packages = case.build.cuda, case.env.packages
    if not cuda or not judged_by_wheels(case):
        return
    wanted = {library: (dotted(cuda), text) for library, text in _TOO_OLD.items()}
    if nccl := pinned_nccl(case):
        wanted["nccl"] = (nccl, NCCL_SYMBOL)
    for library, (least, text) in wanted.items():
        names = wheel_names(library, cuda[0])
        own = next((name for name in names if name in packages), names[0])
        # Without its own, torch loads the NCCL of any other major's wheel: they all have the same path.
        other_majors = [name for name in packages if library == "nccl" and name.startswith("nvidia-nccl-cu")]
        for name in [own] if own in packages else other_majors:
            if (have := numbers(packages[name])[:2]) and have < numbers(least)[: len(have)]:
                evidence = [case.present(f"{name} {packages[name]}"), f"{case.torch_name} was built with {least}"]
                pin = Repair("install", f"{own}=={least}" + (".*" if library != "nccl" else ""))
                yield Hit(
                    "warning",
                    f"{name} is older than this torch needs",
                    evidence,
                    [text],
                    cause="load:torch",
                    package=name,
                    repairs=[pin] if name == own else [Repair("uninstall", name), pin],
                )
