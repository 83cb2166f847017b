from envaudit.model.versions import numbers, series
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "cudnn/driver-too-old",
    "cuDNN is documented to need a newer driver",
    needs=["binaries"],
    remedy="If cuDNN fails, upgrade the driver.",
    sources=["https://github.com/NixOS/nixpkgs/blob/master/pkgs/development/cuda-modules/packages/cudnn.nix"],
)
def driver_too_old(case: Case) -> Outcomes:
    """From 9.26, cuDNN for CUDA 13 names a driver newer than CUDA 13 itself needs. No failure is confirmed."""
    row, driver = case.matrices.cudnn.get(series(case.env.cudnn.version) or (0, 0)), case.env.driver.version
    runs_cuda_13 = (case.build.cuda or (0,))[0] == 13 and (case.driver_cuda or (0,))[0] == 13
    if row and row.cuda13_driver and runs_cuda_13 and (0,) < numbers(driver)[:1] < numbers(row.cuda13_driver)[:1]:
        evidence = [f"cuDNN {case.env.cudnn.version} names driver {row.cuda13_driver}", f"the driver is {driver}"]
        yield Hit("note", driver_too_old.title, evidence)
