"""What torch.compile needs: the right triton, a GPU and a driver that its ptxas suits, and a C compiler."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from envaudit.knowledge.build import is_beyond, is_official
from envaudit.knowledge.cuda import driver_runs
from envaudit.knowledge.torch import TritonRelease, release_numbers
from envaudit.model.architectures import sm
from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.versions import Numbers, Series, dotted, is_prerelease, numbers, series
from envaudit.rules.case import Case, labels
from envaudit.rules.coverage import served
from envaudit.rules.families.assemblers import INVALID_IMAGE, beyond_driver, lacking_gpus, point_at, unknown_target
from envaudit.rules.families.driver import describe_driver, supported_cuda
from envaudit.rules.rule import Hit, Needs, Outcomes, pytorch_file, pytorch_issue, rule

DISTRIBUTIONS = ("triton", "pytorch-triton", "triton-windows", "torchtriton")
"""Each of these installs the `triton` package."""
NO_TRITON = Prediction.literal("RuntimeError: Cannot find a working triton installation.", "find a working triton")
NO_C_COMPILER = Prediction.literal(
    "RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "Failed to find C compiler"
)
NO_HEADERS = Prediction.literal("fatal error: Python.h: No such file or directory", "Python.h: No such file")
OTHER_INTERFACE = Prediction(
    "BackendCompilerFailed: backend='inductor' raised: ImportError: cannot import name 'NAME' from 'triton'",
    r"cannot import name '\w+' from 'triton|No module named 'triton\.|module 'triton[\w.]*' has no attribute"
    r"|has no attribute 'cluster_dims'|(Backend|Inductor|Lowering)\w*.{0,80}must be called with a dataclass type",
)
MIXED_TRITON = (
    OTHER_INTERFACE,
    Prediction.literal("Only a single TORCH_LIBRARY can be used to register the namespace triton"),
)
_INDUCTOR_ERRORS = pytorch_file("torch/_inductor/exc.py")
_FIRST_WITH_COMPILE = (2, 0)


class _Break(NamedTuple):
    """A name that triton dropped, and that torch used until some release."""

    triton_from: Series
    torch_before: Series
    text: str
    core: str


_BREAKS = (
    _Break(
        (3, 5), (2, 9), "ImportError: cannot import name 'triton_key' from 'triton.compiler.compiler'", "triton_key"
    ),
    _Break(
        (3, 4),
        (2, 8),
        "AttributeError: type object 'CompiledKernel' has no attribute 'launch_enter_hook'",
        "has no attribute 'launch_enter_hook'",
    ),
    _Break(
        (3, 3),
        (2, 7),
        "ImportError: cannot import name 'AttrsDescriptor' from 'triton.compiler.compiler'",
        "name 'AttrsDescriptor'",
    ),
    _Break((3, 0), (2, 4), "ModuleNotFoundError: No module named 'triton.common'", "No module named 'triton.common'"),
    _Break(
        (2, 2),
        (2, 2),
        "ImportError: cannot import name 'get_cuda_stream' from 'triton.runtime.jit'",
        "name 'get_cuda_stream'",
    ),
)


def installed_tritons(case: Case) -> dict[str, str]:
    return {name: case.env.packages[name] for name in DISTRIBUTIONS if name in case.env.packages}


def _compiles_for_gpu(case: Case) -> bool:
    """Is torch.compile on a GPU a thing that this environment could be asked for?"""
    has_compile = case.torch >= _FIRST_WITH_COMPILE if case.torch else case.uses("compile")
    return has_compile and case.build.accelerator in (None, "cuda") and not case.is_absent("torch")


def _hit(
    summary: str,
    evidence: Sequence[str],
    predicts: Sequence[Prediction] | None = None,
    *,
    severity: Severity = "warning",
    certain: bool = True,
    cause: str | None = None,
) -> Hit:
    return Hit(severity, summary, evidence, predicts, ("compile", "triton"), certain, cause, package="triton")


def _stated_pin(case: Case) -> str:
    """The triton that a torch newer than the matrices asks for in its own metadata."""
    installed = case.env.distribution("torch") if is_beyond(case.env, case.matrices) else None
    pins = (re.match(r"triton[ (]*[=~]= *([0-9.]*[0-9])", each) for each in (installed.requires if installed else ()))
    return next((pin[1] for pin in pins if pin), "")


def _install_pinned(case: Case, name: str) -> list[Repair]:
    """triton-windows numbers its own releases within each series."""
    release, version = case.build.release, case.env.torch.version
    if not release and not is_prerelease(version):  # conda-forge's 2.5.1.post303 is a build of 2.5.1
        release = case.matrices.torch_releases.get(release_numbers(version))
    pinned = release.triton if release else _stated_pin(case)
    if name == "triton-windows" and pinned:
        return [Repair("install", f"{name}=={dotted(numbers(pinned)[:2])}.*", pinned)]
    if name == "pytorch-triton" and pinned:  # PyPI has no release of it
        return [Repair("uninstall", name), Repair("install", f"triton=={pinned}")]
    return [Repair("install", f"{name}=={pinned}")] if pinned else []


def _expected_series(case: Case) -> list[Series]:
    """The triton of this release; for a nightly, those of the releases on either side."""
    if pinned := series(case.build.release.triton if case.build.release else _stated_pin(case)):
        return [pinned]
    releases, version = case.matrices.torch_releases, release_numbers(case.env.torch.version)
    if not is_official(case.env) or not is_prerelease(case.env.torch.version) or version not in releases:
        return []
    before = max((each for each in releases if each < version), default=version)
    return sorted(filter(None, {series(releases[before].triton), series(releases[version].triton)}))


@rule(
    "triton/other-torch",
    "triton is not the release that this torch was made for",
    remedy="Install the triton release that this torch pins.",
    symptoms=[*(Prediction.literal(each.text, each.core) for each in _BREAKS), OTHER_INTERFACE],
    sources=[
        "https://github.com/woct0rdho/triton-windows/issues/158",
        "https://github.com/NixOS/nixpkgs/pull/432046",
        "https://github.com/woct0rdho/triton-windows/issues/89",
        "https://github.com/Comfy-Org/ComfyUI/issues/7106",
    ],
)
def other_torch(case: Case) -> Outcomes:
    """torch.compile uses triton's internals, which change from release to release. Eager code is not affected."""
    installed, expected = installed_tritons(case), _expected_series(case)
    found = {each for version in installed.values() if (each := series(version))}
    if found and not expected and is_beyond(case.env, case.matrices):
        yield Needs(f"the triton that {case.torch_name} pins: that release is newer than the matrices")
    if len(found) != 1 or not expected or expected[0] <= (version := min(found)) <= expected[-1]:
        return
    known = [each for each in _BREAKS if version >= each.triton_from and case.torch[:2] < each.torch_before]
    name = next(iter(installed))
    evidence = [case.present(f"{name} {installed[name]}"), f"{case.torch_name} pins triton {dotted(expected[-1])}"]
    predicts = [*(Prediction.literal(each.text, each.core) for each in known), OTHER_INTERFACE]
    if version < expected[0]:  # torch takes a triton that lacks what it imports for none at all
        predicts.append(NO_TRITON)
    hit = _hit(f"triton {dotted(version)} does not suit this torch", evidence, predicts, certain=bool(known))
    yield hit._replace(package=name, repairs=_install_pinned(case, name))


def twins(case: Case) -> Outcomes:
    """What a list of packages shows of `triton/overwritten`."""
    installed = installed_tritons(case)
    if not case.env.damage and len({series(version) for version in installed.values()}) > 1:
        evidence = [case.present(*(f"{name} {version}" for name, version in installed.items()))]
        wanted = _expected_series(case)[-1:]
        kept = next((name for name, version in installed.items() if [series(version)] == wanted), "triton")
        repairs = [*(Repair("uninstall", name) for name in installed if name != kept), Repair("reinstall", kept)]
        yield _hit(
            "Two distributions own the triton package", evidence, MIXED_TRITON, certain=False, cause="twins:triton"
        )._replace(repairs=repairs)


@rule(
    "triton/missing",
    "triton is not installed",
    remedy="Install the triton release that this torch pins; on Windows, triton-windows.",
    symptoms=[
        NO_TRITON,
        Prediction.literal("ModuleNotFoundError: No module named 'triton'", "No module named 'triton'"),
    ],
    sources=[_INDUCTOR_ERRORS],
)
def missing(case: Case) -> Outcomes:
    """torch.compile writes its GPU kernels in triton. Only torch's Linux wheels bring it along."""
    lacking = all(map(case.lacks_package, DISTRIBUTIONS))
    if lacking and _compiles_for_gpu(case) and case.build.accelerator == "cuda":
        expected = case.env.host.os in ("linux", "wsl") and case.env.host.machine != "aarch64" and is_official(case.env)
        evidence = ["no package provides triton"]
        hit = _hit("torch.compile has no triton", evidence, [NO_TRITON], severity="warning" if expected else "note")
        yield hit._replace(
            repairs=_install_pinned(case, "triton-windows" if case.env.host.os == "windows" else "triton")
        )


@rule(
    "triton/gpu-too-old",
    "The GPU is too old for torch.compile",
    remedy="Do not use torch.compile on this GPU: TORCH_COMPILE_DISABLE=1 turns it off.",
    symptoms=[
        Prediction(
            "RuntimeError: Found Tesla P100 which is too old to be supported by the triton GPU compiler",
            r"too old to be supported by the triton GPU compiler|GPUTooOldForTriton|Triton only supports devices of",
        )
    ],
    sources=[_INDUCTOR_ERRORS],
)
def gpu_too_old(case: Case) -> Outcomes:
    """torch.compile refuses GPUs below capability 7.0."""
    gpus = [
        gpu for gpu, capability in case.capabilities if capability < (7, 0) and served(case, capability) is not False
    ]
    if gpus and _compiles_for_gpu(case):
        text = f"RuntimeError: Found {gpus[0].name} which is too old to be supported by the triton GPU compiler"
        predicts = [Prediction(text, gpu_too_old.symptoms[0].regex)]
        evidence = [f"{gpu}; triton needs sm_70" for gpu in gpus]
        yield _hit(f"torch.compile cannot run on {labels(gpus)}", evidence, predicts)._replace(package=None)


def _listed_ptxas(case: Case) -> tuple[Numbers, TritonRelease] | None:
    """The matrices' row for the triton that will run, unless the files were read."""
    env, installed = case.env, installed_tritons(case)
    if (env.damage and env.damage.assemblers) or not is_official(env):
        return None
    pinned = case.build.release.triton if case.build.release and case.uses("compile") and not installed else None
    version = release_numbers(installed.get("triton") or pinned)
    row = case.matrices.triton.get(version)
    torch_is_unknown = not case.torch and case.build.accelerator in (None, "cuda") and not case.is_absent("torch")
    return (version, row) if row and (torch_is_unknown or _compiles_for_gpu(case)) else None


def _ptxas_variable(row: TritonRelease, capability: Series) -> str:
    """A second assembler, for the newest GPUs, has a variable of its own."""
    if row.ptxas_for(capability) == row.ptxas:
        return "TRITON_PTXAS_PATH"
    return "TRITON_PTXAS-BLACKWELL_PATH" if row.triton < (3, 4) else "TRITON_PTXAS_BLACKWELL_PATH"


@rule(
    "triton/ptxas-too-old",
    "triton's assembler does not know the GPU",
    remedy="Move to a torch whose triton knows the GPU, or give triton a ptxas that does.",
    symptoms=[unknown_target((12, 1))],
    sources=["https://github.com/triton-lang/triton/issues/8539"],
)
def ptxas_too_old(case: Case) -> Outcomes:
    """triton assembles each kernel with a ptxas of its own, whatever CUDA torch was built with. One that is older
    than the GPU, or that has dropped it, refuses to.
    """
    yield from lacking_gpus(case)
    if not (listed := _listed_ptxas(case)):
        return
    version, row = listed
    for gpu, capability in case.capabilities:
        if case.env.variable(variable := _ptxas_variable(row, capability)):
            continue
        if capability >= (7, 0) and sm(capability) not in row.targets and served(case, capability) is not False:
            evidence = [str(gpu), f"triton {dotted(version)} carries ptxas {dotted(row.ptxas_for(capability))}"]
            predicts = [unknown_target(capability)]
            hit = _hit(f"triton cannot compile for the {gpu.label}", evidence, predicts, cause="ptxas")
            yield hit._replace(remedy=f"Upgrade torch, or {point_at(variable, 'a ptxas that knows this GPU')}.")


@rule(
    "triton/driver-too-old",
    "triton's assembler is too new for the driver",
    remedy="Upgrade the driver, or give triton a ptxas of the driver's CUDA major.",
    symptoms=[INVALID_IMAGE],
    sources=["https://github.com/triton-lang/triton/issues/1955", pytorch_issue(119054)],
)
def driver_too_old(case: Case) -> Outcomes:
    """Even beside a CUDA 11 torch, triton assembles with its own, newer ptxas, and the driver refuses the result."""
    yield from beyond_driver(case)
    listed, supported, cuda = _listed_ptxas(case), supported_cuda(case), case.build.cuda
    if not listed or not supported or listed[0] < (2, 2) or (cuda and not driver_runs(supported, cuda)):
        return
    newest = max((capability for _, capability in case.capabilities), default=(0, 0))
    ptxas, variable = listed[1].ptxas_for(newest), _ptxas_variable(listed[1], newest)
    if not driver_runs(supported, ptxas) and not case.env.variable(variable):
        evidence = [
            f"triton {dotted(listed[0])} carries ptxas {dotted(ptxas)}",
            f"{describe_driver(case)} supports CUDA up to {dotted(supported)}",
        ]
        hit = _hit("The driver cannot load triton's kernels", evidence, certain=False, cause="ptxas")
        yield hit._replace(remedy=f"Upgrade the driver, or {point_at(variable, f'a CUDA {supported[0]} ptxas')}.")


@rule(
    "triton/no-compiler",
    "triton cannot build its launcher",
    remedy="Install gcc and Python's headers (on Debian and Ubuntu: build-essential and python3-dev).",
    symptoms=[
        NO_C_COMPILER,
        NO_HEADERS,
        Prediction.literal("InvalidCxxCompiler: No working C++ compiler found", "No working C++ compiler found"),
        Prediction("AssertionError: libcuda.so cannot found!", r"libcuda\.so cannot found|cannot find -lcuda\b"),
    ],
    sources=["https://github.com/triton-lang/triton/blob/main/python/triton/runtime/build.py", pytorch_issue(129351)],
)
def no_compiler(case: Case) -> Outcomes:
    """Kernels start through a launcher that triton compiles here, with gcc or clang, Python.h and libcuda."""
    if not _compiles_for_gpu(case) or not installed_tritons(case) or case.env.host.os == "windows":
        return
    lacking = {
        "there is no gcc or clang on PATH, and CC names none": NO_C_COMPILER
        if case.is_absent("toolkit.c_compiler")
        else None,
        "Python.h is not installed": NO_HEADERS if case.env.python.headers is False else None,
    }
    if found := {fact: text for fact, text in lacking.items() if text}:
        hit = _hit("torch.compile lacks a C compiler or headers", list(found), list(found.values()))
        yield hit._replace(package=None, repairs=[Repair("manual", no_compiler.remedy)])
