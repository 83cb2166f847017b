from envaudit.model.findings import Repair
from envaudit.model.snapshot import WHAT_IF
from envaudit.rules.case import Case
from envaudit.rules.common.pairing import pairing, undefined_symbol
from envaudit.rules.extension.common import PYG, extension_hit
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/needs-rebuild",
    "A compiled package would outlive the torch that it was built for",
    needs=["binaries"],
    remedy="Rebuild or reinstall it after torch is replaced.",
    sources=[PYG],
)
def needs_rebuild(case: Case) -> Outcomes:
    """Under `--with torch==...`: pip replaces torch, and leaves what was compiled against the old one as it is."""
    env = case.env
    if env.binaries and env.origins.get("torch") == WHAT_IF:
        for package in env.binaries.packages:
            if package in env.packages and not pairing(case, package):
                evidence = ["it was compiled against the torch that is installed now"]
                hit = extension_hit(
                    case, package, "must be rebuilt", evidence, undefined_symbol(package), certain=False
                )
                yield hit._replace(repairs=[Repair("rebuild", package)])
