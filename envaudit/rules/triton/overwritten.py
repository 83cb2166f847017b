from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import series
from envaudit.rules.case import Case
from envaudit.rules.common.integrity import OVERLAP_REMEDY, RECORDS, as_overwritten, overlaps
from envaudit.rules.rule import Outcomes, pytorch_issue, rule
from envaudit.rules.triton.common import OTHER_INTERFACE, expected_series, installed_tritons, triton_hit


def _from_package_list(case: Case) -> Outcomes:
    installed = installed_tritons(case)
    if not case.env.damage and len({series(version) for version in installed.values()}) > 1:
        evidence = [case.present(*(f"{name} {version}" for name, version in installed.items()))]
        wanted = expected_series(case)[-1:]
        kept = next((name for name, version in installed.items() if [series(version)] == wanted), "triton")
        repairs = [*(Repair("uninstall", name) for name in installed if name != kept), Repair("reinstall", kept)]
        hit = triton_hit("Two distributions own the triton package", evidence, certain=False, cause="overlap:triton")
        yield hit._replace(repairs=repairs)


@rule(
    "triton/overwritten",
    "Two distributions install triton",
    needs=["damage"],
    remedy=OVERLAP_REMEDY,
    symptoms=[
        OTHER_INTERFACE,
        Prediction.literal("Only a single TORCH_LIBRARY can be used to register the namespace triton"),
    ],
    sources=[pytorch_issue(178096), RECORDS],
)
def overwritten(case: Case) -> Outcomes:
    """`triton` and `pytorch-triton` both install the folder `triton`. The last one installed wins, and the other's
    extra files stay among its own.
    """
    yield from _from_package_list(case)
    for overlap, note in overlaps(case, "triton"):
        hit = as_overwritten(case, overlap, note)
        if hit is None or len({series(case.env.packages.get(name)) for name in overlap.packages}) == 1:
            yield hit or note
        else:
            text = Prediction(
                "ImportError: cannot import name ... from 'triton'",
                r"cannot import name \S+ from 'triton|module 'triton[\w.]*' has no attribute|No module named 'triton\.",
            )
            yield hit._replace(severity="warning", predicts=[text], features=("compile",), certain=False)
