import re

from envaudit.model.findings import Prediction
from envaudit.model.versions import numbers
from envaudit.rules.case import Case
from envaudit.rules.numpy.too_new import COMPILED_FOR_1
from envaudit.rules.rule import Hit, Needs, Outcomes, rule

OTHER_LAYOUT = Prediction(
    "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
    r"numpy\.(dtype|ndarray) size changed|numpy\._?core\.multiarray failed to import"
    r"|module compiled against (API|ABI) version",
)


@rule(
    "numpy/other-major",
    "A compiled package asks for the other NumPy major",
    needs=["damage", "packages.numpy"],
    remedy="Install the NumPy that it asks for, or a release of it for this NumPy.",
    symptoms=[OTHER_LAYOUT, COMPILED_FOR_1],
    sources=["https://numpy.org/doc/stable/user/troubleshooting-importerror.html"],
)
def other_major(case: Case) -> Outcomes:
    """A package that was built for NumPy 1 cannot load under NumPy 2, and one that needs NumPy 2 uses what 1 lacks."""
    version = case.env.packages.get("numpy")
    if not numbers(version):
        return
    if numbers(version) >= (2,):  # most releases from before NumPy 2 state no upper bound
        yield Needs("the NumPy that each compiled package was built for", listed=False)
    excluding = r"<\s*(2(\.0)*(a0)?|1\.[\d.]+)\s*([,;)]|$)" if numbers(version) >= (2,) else r">=?\s*2"
    for each in case.env.distributions:
        compiled = any(not tag.endswith("-any") for tag in each.tags)
        for wanted in each.requires if compiled and not each.shadowed else ():
            if re.match(r"numpy(?![\w.-])", wanted) and ";" not in wanted and re.search(excluding, wanted):
                evidence = [f"{each.name} {each.version} requires {wanted}", case.present(f"numpy {version}")]
                summary = f"{each.name} asks for another NumPy major"
                yield Hit(
                    "note", summary, evidence, features=[each.name], certain=False, cause="numpy", package="numpy"
                )
