"""What the rules about loading share: whose fault a failure is, how it reads, and what repairs it."""

import posixpath
import re

from envaudit.knowledge.packages import COMPANIONS
from envaudit.model.binaries import Library, LoadFault, wheel_family, wheel_of
from envaudit.model.findings import Prediction, Repair, Severity
from envaudit.model.versions import normalise, numbers
from envaudit.rules.case import Case
from envaudit.rules.common.companion import NO_CUSTOM_OPS, NO_IMAGE_EXTENSION, load_failure
from envaudit.rules.rule import Hit

LD_SO = "https://man7.org/linux/man-pages/man8/ld.so.8.html"
NOT_IN_WHEELS = Prediction(
    "ValueError: libcublas.so.*[0-9] not found in the system path", r"\.so\S* not found in the system path"
)
CUDNN_PART = Prediction(
    "Could not load library libcudnn_cnn_infer.so.8",
    r"Could not load library libcudnn_|Unable to load any of \{libcudnn_",
)
CUDNN_MIXED = Prediction(
    "RuntimeError: cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
    r"CUDNN_STATUS_(SUBLIBRARY_LOADING_FAILED|(SUBLIBRARY_)?VERSION_MISMATCH)",
)
NO_BITSANDBYTES = Prediction(
    "bitsandbytes library load error",
    r"bitsandbytes (native )?library( load error|:)|Could not find the bitsandbytes CUDA binary|CUDA Setup failed"
    r"|bitsandbytes was compiled without GPU support|libbitsandbytes_cpu\.so: undefined symbol",
)
XFORMERS = Prediction(
    "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.",
    r"xFormers can't load C\+\+/CUDA extensions|xFormers wasn't buil[dt] with CUDA support|xFormers was built for",
)
NO_BUILTINS = Prediction("nvrtc: error: failed to open libnvrtc-builtins.so", r"failed to open libnvrtc-builtins")
EXECUTABLE_STACK = "cannot enable executable stack as shared object requires"
CONVOLUTIONS = ("convolution", "rnn", "batch-norm")
_FIRST_USE = {"cudnn": ("cuDNN", CONVOLUTIONS), "nvrtc": ("NVRTC", ("torchscript",)), "linalg": ("torch.linalg", ())}
_MAX_LISTED = 4
_HAS_REGISTER_FAKE_FROM, _WRAPS_LOADER_ERRORS_FROM = (2, 4), (2, 9)
_MKL_SO_3_FROM, _DOES_WITHOUT_IJIT_FROM = (2026,), (2, 5)


def _rule_for(fault: LoadFault) -> str:
    supplier = fault.supplier
    if supplier and any(repair.action == "drop-path" for repair in supplier.unshadowed_by):
        return "cudnn/shadowed" if supplier.stem.startswith("cudnn") else "libraries/shadowed"
    if fault.kind == "stack":
        return "host/executable-stack"
    if fault.kind == "version" and fault.name.startswith("GLIBC_"):
        return "host/glibc-too-old"
    if supplier and supplier.path and supplier.stem in ("stdc++", "gcc_s"):
        return "host/libstdcxx-symbols"
    if fault.package != "torch":
        return f"{'companion' if fault.package in COMPANIONS else 'extension'}/will-not-load"
    if fault.part == "cudnn":
        return "cudnn/sublibrary"
    if supplier is None or supplier.stem.startswith(("torch", "c10", "shm", "caffe2")):
        return "torch/mixed-libraries"
    return "libraries/missing" if fault.kind == "library" else "libraries/undefined-symbol"


def failures(case: Case, rule: str) -> list[list[LoadFault]]:
    """The faults of each package, or part of one, whose first is this rule's to report."""
    groups: dict[tuple[str, str | None], list[LoadFault]] = {}
    for fault in case.env.binaries.faults if case.env.binaries else ():
        groups.setdefault((fault.package, fault.part), []).append(fault)
    return [faults for faults in groups.values() if _rule_for(faults[0]) == rule]


def failure_hit(case: Case, faults: list[LoadFault], why: str) -> Hit:
    """`why` completes "torch will not load: ..."."""
    fault = faults[0]
    package, part = fault.package, fault.part
    features: tuple[str, ...]
    subject, features = case.named(package), (package,)
    if package == "torch":
        subject, features = _FIRST_USE.get(part or "", ("torch", ()))
    elif part and case.loads(package) is not False:
        subject, features = f"{subject}'s module {part}", () if fault.certain else features
    elif part:
        subject = f"{subject}'s compiled code"
    severity: Severity = "warning" if fault.certain else "note"
    if part is None:
        severity = "error" if fault.certain else "warning"
    evidence = [line for each in faults[:_MAX_LISTED] for line in _evidence(case, each)]
    if len(faults) > _MAX_LISTED:
        evidence.append(f"and {len(faults) - _MAX_LISTED} more libraries")
    return Hit(
        severity,
        f"{subject} {'will' if fault.certain else 'may'} not load: {why}",
        evidence,
        list(dict.fromkeys(text for each in _first_met(faults) for text in _predictions(case, each))),
        features=features,
        certain=fault.certain,
        cause=f"load:{package}" if package != "torch" or not part else "cudnn-parts" if part == "cudnn" else None,
        from_files=True,
        package=package,
        repairs=list(dict.fromkeys(repair for each in faults for repair in _repairs(case, each))),
    )


def library_at_fault(faults: list[LoadFault]) -> str:
    return faults[0].supplier.name if faults[0].supplier else "a library"


def package_hit(case: Case, faults: list[LoadFault]) -> Hit:
    """For a package that is compiled against torch, with the reason that its first fault points to."""
    fault = faults[0]
    stem = fault.supplier.stem if fault.supplier else None
    if fault.other_abi:
        hit = failure_hit(case, faults, "it uses the other C++ ABI than torch")
        abi = int(bool(case.env.torch.cxx11_abi))
        evidence = f"{case.torch_name} has _GLIBCXX_USE_CXX11_ABI={abi}, and {fault.package} {1 - abi}"
        return hit._replace(evidence=[*hit.evidence, evidence])
    if stem is None:
        why = "it was built for another Python" if "Py" in fault.name[:3] else "it was built for another torch"
        return failure_hit(case, faults, why if fault.certain else "it calls a function that nothing loaded has")
    if fault.kind != "library":
        return failure_hit(case, faults, f"it was built for a newer {library_at_fault(faults)}")
    if stem.startswith(("torch_cuda", "c10_cuda")) or stem == "cudart":
        cpu = case.build.accelerator == "cpu"
        why = "it was built for another CUDA" if stem == "cudart" else "it was built for another torch"
        return failure_hit(case, faults, "it is a CUDA build, and torch is not" if cpu else why)
    if stem.startswith("bitsandbytes"):
        cuda = f"CUDA {stem[-3:-1]}.{stem[-1]}"
        hit = failure_hit(case, faults, f"it has no library for {cuda}")
        if case.env.variable("BNB_CUDA_VERSION"):
            return hit._replace(repairs=[Repair("unset", "BNB_CUDA_VERSION")])
        advice = f"Install a bitsandbytes that has a library for {cuda}: a newer release, or conda's CUDA build"
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    if stem.startswith(("av", "sw")):
        advice = "Install FFmpeg's shared libraries, in a version that this package supports"
        hit = failure_hit(case, faults[:1], "FFmpeg is missing")
        return hit._replace(remedy=f"{advice}.", repairs=[Repair("manual", advice)])
    hit = failure_hit(case, faults, f"{library_at_fault(faults)} is missing")
    return hit._replace(remedy=f"Install {library_at_fault(faults)}, or put its folder on LD_LIBRARY_PATH.")


def _first_met(faults: list[LoadFault]) -> list[LoadFault]:
    """The first; and a missing library that would stop the loader sooner, unless the package supplies it."""
    return faults[:1] + [each for each in faults[1:2] if each.kind == "library" and faults[0].kind == "symbol"]


def _short_path(case: Case, path: str) -> str:
    """Without the site-packages folder."""
    folders = (f"{folder}/" for folder in case.env.python.search_path or () if folder.endswith("-packages"))
    path = posixpath.normpath(path)
    return next((path.removeprefix(each) for each in folders if path.startswith(each)), path)


def describe_library(case: Case, library: Library) -> list[str]:
    """Which file loads, and which it hides."""
    if library.path is None:
        return []
    version = f" ({library.version})" if library.version else ""
    through = f", through {library.found_by}" if library.found_by not in (None, "path", "default") else ""
    owner = f", from {case.named(library.package)}" if library.package else ""
    lines = [f"the loader takes {_short_path(case, library.path)}{version}{owner or through}"]
    if library.hides:
        hidden = f" ({library.hidden_version})" if library.hidden_version else ""
        lines.append(f"it hides {_short_path(case, library.hides)}{hidden}")
    return lines


def _evidence(case: Case, fault: LoadFault) -> list[str]:
    needed_by, supplier = _short_path(case, fault.needed_by), fault.supplier
    if fault.kind == "stack":
        return [f"{needed_by} asks for an executable stack"]
    if fault.kind == "library":
        if "/" in fault.name:
            return [f"{_short_path(case, fault.name)} is not there"]
        unseen = (
            f"; it is in {_short_path(case, supplier.hides)}"
            if supplier and supplier.hides and not supplier.path
            else ""
        )
        lines = [f"{needed_by} needs {fault.name}, which the loader does not find{unseen}"]
    else:
        name = fault.name if len(fault.name) <= 80 else f"{fault.name[:77]}..."
        kind = "symbol version" if fault.kind == "version" else "symbol"
        lines = [f"{needed_by} needs the {kind} {name}, which nothing loaded has"]
    return lines + (describe_library(case, supplier) if supplier else [])


def _predictions(case: Case, fault: LoadFault) -> list[Prediction]:
    """What the package makes of the failure comes before the loader's own line, where it hides that."""
    package = fault.package
    # torchaudio's files are named like modules, and opened with torch.ops.load_library.
    imported = package != "torchaudio" and bool(re.search(r"\.(cpython-[^/]*|abi3)\.so$", fault.module))
    core = {"library": f"{fault.name.rpartition('/')[2]}: cannot open", "version": f"version `{fault.name}' not found"}
    core["stack"] = EXECUTABLE_STACK
    error = "ImportError" if imported else "OSError"
    line = Prediction.literal(f"{error}: {fault.text}", core.get(fault.kind, f"undefined symbol: {fault.name}"))
    if package == "torch" and fault.part == "cudnn":
        return _cudnn_predictions(fault, line)
    if fault.name.startswith("libnvrtc-builtins"):
        return [Prediction(f"nvrtc: error: failed to open {fault.name}.", NO_BUILTINS.regex)]
    if package == "torch":
        return [line, NOT_IN_WHEELS] if fault.kind == "library" and "global_deps" in fault.needed_by else [line]
    if package == "torchcodec" and (0,) < case.torch < _HAS_REGISTER_FAKE_FROM:  # It does not get as far as loading.
        return [Prediction.literal("ImportError: cannot import name 'register_fake' from 'torch.library'"), line]
    if package == "torchvision" and fault.part:
        return [NO_IMAGE_EXTENSION, line]
    if (
        package in ("torchvision", "torchcodec")
        and package in case.env.packages
        and not fault.module.endswith("image.so")
    ):
        swallowed = load_failure(case, package)[1][:-1] or [NO_CUSTOM_OPS]
        return [*swallowed, NO_CUSTOM_OPS, line] if package == "torchvision" else [*swallowed, line]
    if own := {"xformers": XFORMERS, "bitsandbytes": NO_BITSANDBYTES}.get(package):
        return [own, line]
    wrapped = Prediction.literal(f"OSError: Could not load this library: {fault.module}", "Could not load this library")
    return [line, wrapped] if not imported and case.torch >= _WRAPS_LOADER_ERRORS_FROM else [line]


def _cudnn_predictions(fault: LoadFault, line: Prediction) -> list[Prediction]:
    name = fault.name if fault.kind == "library" and "cudnn" in fault.name else fault.needed_by.rpartition("/")[2]
    if ".so.8" in fault.module:
        return [Prediction(f"Could not load library {name}. Error: {fault.text}", f"{CUDNN_PART.regex}|{line.regex}")]
    return [Prediction(f"Unable to load any of {{{name}, ...}}", CUDNN_PART.regex), CUDNN_MIXED]


def torch_requirements(case: Case) -> list[str]:
    """Its own, and those that it has through cuda-toolkit."""
    installed = filter(None, map(case.env.distribution, ("torch", "cuda-toolkit")))
    return [requirement for each in installed for requirement in each.requires]


def pinned_wheel(case: Case, library: str) -> tuple[str, str] | None:
    """The wheel that torch asks for to have this library, and its version clause."""
    for requirement in torch_requirements(case):
        found = re.match(r"([\w.-]+)[ (]*([<>=~!][^;)]*)?", requirement)
        if found and wheel_family(normalise(found[1])) == wheel_of(library):
            return normalise(found[1]), (found[2] or "").replace(" ", "")
    return None


def _repairs(case: Case, fault: LoadFault) -> list[Repair]:
    supplier, torch = fault.supplier, case.env.torch
    if supplier and supplier.unshadowed_by:
        return list(supplier.unshadowed_by)
    if fault.package != "torch":
        extension = case.env.binaries.packages.get(fault.package) if case.env.binaries else None
        rebuild = extension and extension.built_here and fault.package not in COMPANIONS
        return [Repair("rebuild", fault.package)] if rebuild else []
    if fault.name.startswith("iJIT_"):
        return [Repair("install", "mkl<2024.1")]
    if re.fullmatch(r"libmkl_\w+\.so\.2", fault.name) and numbers(case.env.packages.get("mkl")) >= _MKL_SO_3_FROM:
        return [Repair("install", "mkl<2024.1" if case.torch < _DOES_WITHOUT_IJIT_FROM else "mkl<2026")]
    if _rule_for(fault) == "torch/mixed-libraries":
        return [Repair("reinstall", "torch", case.env.packages.get("torch"))]
    return _restore_wheel(case, supplier) if supplier and torch.installer == "pip" else []


def _restore_wheel(case: Case, library: Library) -> list[Repair]:
    """Put back the wheel of a library as torch wants it."""
    cuda, wheel = case.env.torch.cuda, pinned_wheel(case, library.name)
    if wheel is None and library.stem == "nvJitLink" and cuda:  # Early CUDA 12 builds leave it to cuSPARSE to ask.
        wheel = f"nvidia-nvjitlink-cu{numbers(cuda)[0]}", f">={cuda}"
    if wheel is None:
        return []
    name, clause = wheel
    installed = case.env.packages.get(name)
    fits = installed and (
        clause.removesuffix(".*") == f"=={installed}" or (library.path is None and "==" not in clause)
    )
    conflicting = [Repair("uninstall", library.package)] if library.package and library.package != name else []
    return [*conflicting, Repair("reinstall", name, installed) if fits else Repair("install", name + clause)]
