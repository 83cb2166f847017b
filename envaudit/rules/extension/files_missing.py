from envaudit.rules.case import Case
from envaudit.rules.common.integrity import RECORDS, REINSTALL, lost_files
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/files-missing",
    "Files of a package that uses torch are gone",
    needs=["binaries"],
    remedy=REINSTALL,
    sources=[RECORDS],
)
def extension_files_missing(case: Case) -> Outcomes:
    """Uninstalling a package deletes every file that it lists, also those that another package installed. A full
    disk or an interrupted install leaves the same. pip still counts the package, so `pip install` does nothing.
    """
    return lost_files(case, "extension")
