from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.torch import GET_STARTED
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "torch/missing",
    "torch is not installed",
    needs=["torch.version"],
    remedy="Install torch, or name its environment with --python. `envaudit matrix` lists the builds that run here.",
    symptoms=[Prediction("ModuleNotFoundError: No module named 'torch'", r"No module named '?torch'?(?![\w.])")],
    sources=[GET_STARTED],
)
def missing(case: Case) -> Outcomes:
    """A new server has no torch yet, so this is an error only where a target is declared."""
    if case.is_absent("torch"):
        where = case.env.python.executable or case.env.python.prefix
        evidence = [f"{where} cannot import it" if where else "it is not among the packages"]
        yield Hit("error" if case.env.target else "note", missing.title, evidence, package="torch", cause="load:torch")
