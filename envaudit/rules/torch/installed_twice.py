from envaudit.model.versions import public
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "torch/installed-twice",
    "Another torch is installed behind this one",
    needs=["damage"],
    remedy="Uninstall the copy that you do not mean to use.",
    sources=["https://docs.python.org/3/library/site.html"],
)
def installed_twice(case: Case) -> Outcomes:
    """Python imports the first copy on its search path, so installing or upgrading the other changes nothing."""
    first = public(case.env.torch.version or "")
    copies = [each for each in case.env.distributions if each.name == "torch" and each.shadowed]
    if others := [each for each in copies if public(each.version) != first]:
        evidence = [f"{case.torch_name} is imported"]
        evidence += [f"torch {each.version} ({each.path or each.installer or 'listed'}) is not" for each in others]
        yield Hit("note", installed_twice.title, evidence, cause="overlap:torch", package="torch", fallback=True)
