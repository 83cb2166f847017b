from envaudit.model.findings import Prediction
from envaudit.model.versions import Numbers, dotted
from envaudit.rules.case import Case
from envaudit.rules.common import frameworks
from envaudit.rules.rule import Hit, Needs, Outcomes, rule


def _minor_refused(found: Numbers, wanted: Numbers) -> Prediction:
    text = f"Loaded runtime CuDNN library: {dotted(found[:3])} but source was compiled with: {dotted(wanted)}"
    return Prediction(text, r"Loaded runtime CuDNN library|but source was compiled with: \d")


@rule(
    "cudnn/framework-mismatch",
    "Another framework needs another cuDNN",
    needs=["packages_complete"],
    remedy="Use a torch and a release of the framework for one cuDNN, or give each an environment of its own.",
    symptoms=[
        _minor_refused((8, 5, 0), (8, 6, 0)),
        *frameworks.ctranslate2_lacks_cudnn(8),
        *frameworks.ctranslate2_lacks_cudnn(9),
        *frameworks.provider_lacks("libcudnn.so.9"),
        frameworks.JAX_REFUSES,
    ],
    sources=frameworks.SOURCES,
)
def framework_mismatch(case: Case) -> Outcomes:
    """cuDNN 8 and 9 cannot stand in for each other, and TensorFlow and JAX also refuse a minor older than the one they
    were built with. An environment has one cuDNN wheel, and beside torch it is the one that torch pins: cuDNN 8 up to
    torch 2.3, and 9 from 2.4.
    """
    yield from frameworks.unlisted(case)
    for each in frameworks.installed(case):
        wanted, found = each.build.cudnn, frameworks.cudnns_present(case)
        if not wanted:
            continue
        same_major = [version for version in found if version[0] == wanted[0]]
        if not found:
            yield Needs(f"the cuDNN that {each.package} would load")
        elif not any(frameworks.cudnn_serves(version, each.build) for version in found):
            yield _cudnn_hit(each, case, found, max(same_major, default=None))


def _cudnn_hit(
    each: frameworks.InstalledFramework, case: Case, found: dict[Numbers, str], too_old: Numbers | None
) -> Hit:
    wanted = each.build.cudnn
    name = f"cuDNN {dotted(wanted)}" + (f" or a later {wanted[0]}.x" if len(wanted) > 1 else "")
    evidence = [f"PyPI's {each} loads {name}; {frameworks.describe_present('cuDNN', found)}"]
    if too_old:
        predicts = [_minor_refused(too_old, wanted)]
        if each.framework is frameworks.JAX:
            predicts.append(frameworks.JAX_REFUSES)
    else:
        predicts = each.framework.lacks_cudnn(wanted[0])
        evidence.append("a copy elsewhere on the library path would serve")
    severity = "warning" if too_old else frameworks.severity_without_library(each, case)
    return each.hit(case, severity, f"{each.framework.name} needs {name} to use the GPU", evidence, predicts)
