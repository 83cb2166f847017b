from envaudit.knowledge.derive import uses_library_wheels
from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import numbers, series
from envaudit.rules.case import Case
from envaudit.rules.cudnn.common import TORCH_CUDNN_CHECK, dotted_version
from envaudit.rules.families import Trial
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

INCOMPATIBLE = Prediction(
    "RuntimeError: cuDNN version incompatibility: PyTorch was compiled  against (9, 10, 2) "
    "but found runtime version (9, 1, 0).",
    r"cuDNN version (incompatibility|mismatch): PyTorch was compiled",
)


@rule(
    "cudnn/older-than-build",
    "The cuDNN that loads is not one that torch accepts",
    needs=["binaries"],
    probe=Trial(("cudnn",)),
    remedy="Restore the cuDNN that torch pins, and take any other off LD_LIBRARY_PATH.",
    symptoms=[INCOMPATIBLE],
    sources=[TORCH_CUDNN_CHECK],
)
def older_than_build(case: Case) -> Outcomes:
    """When `torch.backends.cudnn` starts, as it does for every RNN, torch refuses a cuDNN that is older than the one it
    was compiled against, or of another major. `import torch` alone shows nothing.
    """
    env = case.env
    loads, built = dotted_version(env.cudnn.version), dotted_version(env.torch.cudnn) or case.build.cudnn
    have, want = numbers(loads)[:2], series(built)
    seen = not env.is_derived("cudnn.version")
    if case.build.accelerator in (None, "cuda") and not (have and want and seen):
        yield Needs("the cuDNN that loads, and the one that torch was built with", listed=False)
    if not (loads and built and have and want) or (have[0] == want[0] and have >= want[: len(have)]):
        return
    if have[0] == want[0] and env.variable("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1":
        return
    found = f"cuDNN {loads} will load" if seen else case.present(f"cuDNN {loads}")
    evidence = [found, f"{case.torch_name} was built with {built}"]
    text = f"PyTorch was compiled  against {release_numbers(built)} but found runtime version {release_numbers(loads)}."
    predicts = [Prediction(f"RuntimeError: cuDNN version incompatibility: {text}", INCOMPATIBLE.regex)]
    if have[0] != want[0]:
        predicts.insert(0, Prediction.literal(f"libcudnn.so.{want[0]}: cannot open shared object file"))
    wheel = f"nvidia-cudnn-cu{case.build.cuda[0]}" if case.build.cuda and uses_library_wheels(env) else None
    pinned = case.build.cudnn if wheel in env.packages and series(env.packages[wheel or ""]) == have else None
    yield Hit(
        "error" if have[0] != want[0] and seen else "warning",
        f"cuDNN {loads} is {'older than' if have < want else 'of another major than'} this torch needs",
        evidence,
        predicts,
        features=["rnn"],
        cause="cudnn-version",
        package=wheel if pinned else None,
        repairs=[Repair("install", f"{wheel}=={pinned}")] if pinned else [],
    )
