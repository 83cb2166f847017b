from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import describe_library
from envaudit.rules.common.loaded_libraries import loaded_libraries
from envaudit.rules.rule import Hit, Outcomes, rule

_STUB_DRIVER = Prediction("CUDA driver is a stub library", r"CUDA driver is a stub library|STUB_LIBRARY")
_STUB_TEXT = "You are running using the stub version of "
_STUB_LIBRARY = Prediction(f"{_STUB_TEXT}nvrtc", r"running using the stub version of")


@rule(
    "libraries/stub",
    "A stub loads in place of a library",
    needs=["binaries"],
    remedy="Take the toolkit's stubs folder off the library search path: it is for linking only.",
    symptoms=[_STUB_LIBRARY],
    sources=["https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__TYPES.html"],
)
def stub(case: Case) -> Outcomes:
    """The toolkit ships libraries whose functions do nothing, so that programs can be linked without a driver."""
    asked = case.env.driver.cuda_status is not None and not case.env.target
    for library in loaded_libraries(case):
        driver = library.stem == "cuda"
        if library.stub and not (driver and asked):
            # A build machine may mean it. And a container runtime puts the host's driver into the system's folders.
            sure = bool(case.gpus) and not (driver and library.found_by in ("ld.so.cache", "default"))
            yield Hit(
                "error" if sure and driver else "warning",
                f"The {library.name} that loads is the toolkit's stub",
                describe_library(case, library),
                [_STUB_DRIVER if driver else Prediction(_STUB_TEXT + library.stem, _STUB_LIBRARY.regex)],
                cause="cuda-start" if driver else None,
                from_files=True,
                repairs=library.unshadowed_by,
            )
