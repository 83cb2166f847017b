"""Whether the torch build, whichever variant it is, can run on a GPU."""

from __future__ import annotations

from envaudit.knowledge.compatibility import Service, service
from envaudit.model.versions import Series
from envaudit.rules.case import Case


def served(case: Case, capability: Series) -> bool | None:
    """None where the variants disagree, or one of them is not known well enough."""
    services = {service(variant, capability, case.matrices) for variant in case.build.variants}
    if services == {Service.NONE}:
        return False
    return True if services and services <= {Service.CUBIN, Service.PTX} else None
