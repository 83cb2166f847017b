from envaudit.knowledge.features import load_features
from envaudit.knowledge.import_names import import_names
from envaudit.model.errors import did_you_mean
from envaudit.model.versions import normalise
from envaudit.rules.case import Case
from envaudit.rules.common.missing_packages import declared_and_unlisted
from envaudit.rules.rule import Needs, Outcomes, rule


@rule(
    "input/unknown-use",
    "Something that the job uses is neither a feature nor among the packages",
    needs=[],
    remedy="Correct the name after --uses, or audit an environment that has the package.",
    sources=["https://packaging.python.org/en/latest/specifications/name-normalization/"],
)
def unknown_use(case: Case) -> Outcomes:
    """What a job needs can be judged only if it is a feature that envaudit knows, or a package whose version is."""
    declared = [name for name, places in case.workload.uses.items() if not places]
    if not declared:
        return
    features = load_features()
    present = {*features.always_judged, *case.env.packages, *case.env.ranges}
    present |= {normalise(module) for module, row in import_names().items() if present.intersection(row.distributions)}
    triggers = {name for entry in case.knowledge.entries for group in entry.uses for name in group}
    of_sites = {name for entry in case.knowledge.entries if not entry.bundled for group in entry.uses for name in group}
    judged = {*features.meanings, *present, *of_sites, *(name for name in triggers if "." in name)}
    judged |= declared_and_unlisted(case).keys()
    for name in declared:
        if name in judged:
            continue
        if name in triggers or name in case.matrices.companions.packages:
            yield Needs(f"the version of {name}, which the job uses and which is not among the packages", asked=True)
        else:
            hint = did_you_mean(name, judged | triggers)
            yield Needs(f"the meaning of {name}, which is no feature and none of the packages{hint}", asked=True)
