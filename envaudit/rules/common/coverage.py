"""Whether the torch build, whichever variant it is, can run on a GPU."""

from __future__ import annotations

from enum import Enum

from envaudit.knowledge.build import Variant
from envaudit.model.architectures import Coverage, coverage, parse_all
from envaudit.model.versions import Series
from envaudit.rules.case import Case

_AMPERE, _FIRST_CUDA_FOR_AMPERE = (8, 0), (11, 0)


class Service(Enum):
    """How one variant serves one GPU."""

    CUBIN = "cubin"
    PTX = "ptx"
    NONE = "none"
    UNKNOWN = "unknown"


def service(case: Case, variant: Variant, capability: Series) -> Service:
    toolkit = case.matrices.cuda.get(variant.cuda)
    if toolkit and capability < toolkit.lowest_capability:
        return Service.NONE
    if variant.cuda and variant.cuda < _FIRST_CUDA_FOR_AMPERE and capability >= _AMPERE:
        return Service.NONE  # whatever PTX it has: its cuDNN and cuBLAS fail there
    targets = parse_all(variant.architectures or ())
    covered = coverage(variant.architectures or (), capability, variant.cuda)
    if covered == Coverage.CUBIN:
        return Service.CUBIN
    if not targets or variant.partial:
        return Service.UNKNOWN
    if covered == Coverage.NONE:
        return Service.NONE
    newest_cubin = max((target.capability[0] for target in targets if not target.ptx), default=0)
    newest_ptx = max(target.capability[0] for target in targets if target.ptx)
    # Official builds once kept PTX for their oldest GPU. Nothing else in them knows a later generation.
    return Service.NONE if newest_ptx < newest_cubin < capability[0] else Service.PTX


def served(case: Case, capability: Series) -> bool | None:
    """None where the variants disagree, or one of them is not known well enough."""
    services = {service(case, variant, capability) for variant in case.build.variants}
    if services == {Service.NONE}:
        return False
    return True if services and services <= {Service.CUBIN, Service.PTX} else None
