from envaudit.model.versions import dotted, numbers, series
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import describe_library, pinned_wheel
from envaudit.rules.common.loaded_libraries import loaded_library
from envaudit.rules.libraries.common import NAMES
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "libraries/older-at-run-time",
    "An older CUDA library loads than torch was built for",
    needs=["binaries"],
    remedy="If it misbehaves, restore the release that torch pins.",
    sources=["https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html"],
)
def older_at_run_time(case: Case) -> Outcomes:
    """It has every function that torch links to, so torch loads. It lacks that release's fixes and newer GPUs."""
    for stem, name in NAMES.items() if case.loads("torch") else ():
        library = loaded_library(case, stem)
        pin = pinned_wheel(case, library.name) if library else None
        wanted = series(case.env.torch.cuda if stem == "cudart" else pin and pin[1].lstrip("=>~"))
        if library and wanted and (0,) < numbers(library.version)[:2] < wanted:
            evidence = [*describe_library(case, library), f"{case.torch_name} was built for {dotted(wanted)}"]
            summary = f"{name} {library.version} is older than torch's {dotted(wanted)}"
            yield Hit("note", summary, evidence, cause=f"version:{stem}", from_files=True)
