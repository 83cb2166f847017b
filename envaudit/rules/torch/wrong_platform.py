from envaudit.knowledge.build import is_beyond, is_official, is_yet_to_install
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.torch import NO_C_EXTENSION, NO_DISTRIBUTION
from envaudit.rules.rule import Hit, Outcomes, rule

NO_GLIBC = Prediction(
    "OSError: Error loading shared library ld-linux-x86-64.so.2: No such file or directory (needed by torch/lib/...)",
    r"Error loading shared library ld-linux\S+.{0,200}torch|Error relocating \S*torch\S*: \w+: symbol not found",
)


def _under_musl(case: Case) -> Outcomes:
    env, installed = case.env, case.env.distribution("torch")
    if not case.is_absent("host.glibc") or case.is_absent("torch") or case.loads("torch"):
        return
    tags = installed.tags if installed else ()
    is_asked_for = env.torch.version or "torch" in env.ranges or "torch" in env.unknown
    to_fetch = is_yet_to_install(env) and is_asked_for and is_official(env) and not (installed and installed.url)
    if any("musllinux" in tag for tag in tags) or not (to_fetch or any("manylinux" in tag for tag in tags)):
        return
    yield Hit(
        "warning" if is_beyond(env, case.matrices) and not tags else "error",
        "torch's wheels are for glibc, and this system has musl",
        ["its C library is musl, as on Alpine", "PyTorch is known to publish manylinux wheels only"],
        [NO_DISTRIBUTION if to_fetch else NO_GLIBC],
        cause="load:torch",
        package="torch",
    ).by_hand("Use a system or a base image with glibc, such as python:3.12-slim or Ubuntu.")


@rule(
    "torch/wrong-platform",
    "torch was built for another platform",
    needs=["damage", "host.machine"],
    remedy="Reinstall torch on this machine, and do not copy an environment between platforms.",
    symptoms=[NO_C_EXTENSION, NO_GLIBC],
    sources=["https://packaging.python.org/en/latest/specifications/platform-compatibility-tags/"],
)
def wrong_platform(case: Case) -> Outcomes:
    """An environment that was copied from another machine type keeps that machine's binaries. And torch's Linux wheels
    are all for glibc: under musl, as on Alpine, pip finds none, and one that was copied in does not load.
    """
    yield from _under_musl(case)
    installed, machine = case.env.distribution("torch"), case.env.host.machine
    tags = installed.tags if installed else ()
    built = {name for name in ("x86_64", "aarch64") for tag in tags if "linux" in tag and tag.endswith(name)}
    if built and machine in ("x86_64", "aarch64") and machine not in built:
        evidence = [f"its wheel is {tags[0]}"]
        yield Hit(
            "error", f"This torch is not for {machine}", evidence, cause="load:torch", package="torch", from_files=True
        )
