from envaudit.knowledge.torch import release_numbers
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.families import Trial
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_issue, rule

COMPILED_FOR_1 = Prediction(
    "A module that was compiled using NumPy 1.x cannot be run in NumPy 2 as it may crash.",
    r"compiled using NumPy 1\.x cannot be run|_ARRAY_API not found|Failed to initialize NumPy: (?!No module)",
)
NOT_AVAILABLE = Prediction(
    "RuntimeError: Numpy is not available", r"Numpy (is )?not available|expected np\.ndarray \(got numpy\.ndarray\)"
)
NO_DTYPE = Prediction("RuntimeError: Could not infer dtype of numpy.int64", r"Could not infer dtype of numpy\.")
_FIRST_SOURCE_FOR_NUMPY_2 = (2, 3)
_FIRST_NGC_FOR_NUMPY_2 = (2, 9)
"""NVIDIA's image 25.08, the last with torch 2.8, was still built for NumPy 1."""


def _built_for_numpy_1(case: Case) -> bool:
    release = case.build.release
    if release:
        return release.numpy2 == "no" or (release.numpy2 == "not-windows" and case.env.host.os == "windows")
    first = _FIRST_NGC_FOR_NUMPY_2 if case.env.torch.installer == "ngc" else _FIRST_SOURCE_FOR_NUMPY_2
    return (0,) < release_numbers(case.env.torch.version) < first


@rule(
    "numpy/too-new",
    "torch was built for NumPy 1",
    needs=["torch.version", "packages.numpy"],
    probe=Trial(("numpy",)),
    remedy="Install numpy<2, or a torch from 2.3 on (2.4.1 on Windows, 2.9 in NVIDIA's images).",
    symptoms=[NOT_AVAILABLE, COMPILED_FOR_1, NO_DTYPE],
    sources=[pytorch_issue(107302), pytorch_issue(131668), "https://github.com/NVIDIA/earth2studio/issues/487"],
)
def too_new(case: Case) -> Outcomes:
    """NumPy 2 changed its C interface. torch still imports, with a long warning, but cannot exchange arrays with it."""
    version = case.env.packages.get("numpy")
    if not case.env.host.os and not (case.build.release and case.build.release.numpy2 != "not-windows"):
        yield Needs("the operating system", listed=False)
    if numbers(version) >= (2,) and _built_for_numpy_1(case):
        evidence = [case.present(f"numpy {version}"), f"{case.torch_name} was built for NumPy 1"]
        yield Hit(
            "warning",
            "This torch cannot use NumPy 2",
            evidence,
            features=["numpy"],
            cause="numpy",
            package="numpy",
            repairs=[Repair("install", "numpy<2", "1.26.4")],
        )
