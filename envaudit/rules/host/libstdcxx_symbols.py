from envaudit.model.findings import Prediction, Repair
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import failure_hit, failures, library_at_fault
from envaudit.rules.rule import Outcomes, rule


@rule(
    "host/libstdcxx-symbols",
    "A compiled file needs a newer libstdc++",
    needs=["binaries"],
    remedy="Update the libstdc++ that loads (in conda, libstdcxx-ng), or rebuild with a compiler as old as it.",
    symptoms=[
        Prediction(
            "ImportError: libstdc++.so.6: version `GLIBCXX_3.4.32' not found",
            r"version .?(GLIBCXX|CXXABI|GCC)_[\d.]+.? not found|undefined symbol: _ZSt28__throw_bad_array_new_length",
        )
    ],
    sources=["https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html"],
)
def libstdcxx_symbols(case: Case) -> Outcomes:
    """A process has one libstdc++, the first that is loaded. A conda environment's own comes before the system's, and
    is often older than the system's compiler.
    """
    for faults in failures(case, libstdcxx_symbols.id):
        hit = failure_hit(case, faults, f"the {library_at_fault(faults)} that loads is too old for it")
        owner = faults[0].supplier.package if faults[0].supplier else None
        advice = f"Update {owner} from conda-forge, to one that has {faults[0].name}"
        yield hit._replace(repairs=[Repair("manual", advice)]) if owner and owner.startswith("lib") else hit
