"""conda's packages, in the terms that the rest of envaudit uses."""

import re

from envaudit.knowledge.packages import FROM_CONDA, with_role
from envaudit.model.versions import normalise, numbers
from envaudit.text import builds
from envaudit.text.interface import Notes, Package

_KNOWN_BY_SERIES = ("python", "pytorch-cuda", *with_role("toolkit"))
_SPECIFICATION = re.compile(
    r"(?P<name>[\w.-]+) *(?P<operator>[<>=!~]{0,2}) *(?P<version>[\d*][^\s=]*(?:(?<=[<>!])=[^\s=]+)*)?"
    r"(?:[= ]+(?P<build>[\w.*+]+))? *(?:\[.*\])?"
)


def conda_package(name: str, version: str | None, build: str | None, channel: str | None, line: int) -> Package:
    """One row of any of conda's listings, which include what pip installed."""
    name = normalise(name)
    if channel in ("pypi", "<pip>", "<develop>") or build in ("pypi_0", "<pip>", "dev_0"):
        return Package(name, version, line, "pip")
    cuda = "cpu" if name == "torchvision-cpu" else None if "mutex" in name else builds.flavour(build or "")
    return Package(FROM_CONDA.get(name, name), version, line, "conda", cuda, build, channel_name(channel))


def conda_requirement(text: str, file: str, line: int) -> Package | None:
    """A match specification, such as `pytorch::pytorch=2.1.0=*cuda12.1*`. None if it is not one."""
    channel, _, specification = text.strip().rpartition("::")
    specification = re.sub(r" ?([,|]) ?", r"\1", " ".join(specification.split()))
    match = _SPECIFICATION.fullmatch(specification) if len(specification) <= 200 else None
    if not match:
        return None
    name, operator, version, build = match["name"], match["operator"], match["version"], match["build"]
    package = conda_package(name, version, build, channel or None, line)._replace(file=file)
    if build and "*" in build:
        package = package._replace(build=None)
    if version and operator in ("", "=", "==") and re.fullmatch(r"\d[\w.+!]*(?:\.?\*)?", version):
        # `=2.1` means any 2.1.x. That is all there is to know of Python and of CUDA.
        exact = "*" not in version and (operator != "=" or package.build or version.count(".") > 1)
        if exact or name in _KNOWN_BY_SERIES:
            return package._replace(version=version.rstrip(".*"))
    doubt = f"{file}:{line} does not pin it ({name}{operator}{version or ''})"
    return package._replace(version=None, doubt=doubt, specifier=_as_specifier(operator, version or "*"))


def _as_specifier(operator: str, version: str) -> str:
    """In PEP 440's terms. Of alternatives, any version."""
    if version == "*" or "|" in version:
        return ""
    return f"=={version.rstrip('.*')}.*" if operator in ("", "=", "==") else operator + version


def channel_name(channel: str | None) -> str | None:
    """`nvidia` from `nvidia/label/cuda-12.1.0`. Of an address, which may hold a token, only the last folder is kept."""
    if not channel:
        return None
    path = re.sub(r"[?#].*|^\w+://[^/]*|/t/[^/]+|/label/.*", "", channel)
    path = re.sub(r"/(?:noarch|(?:linux|win|osx)-\w+)/?$", "", path)
    name = path.strip("/").rpartition("/")[2]
    return "defaults" if name == "main" else name if re.fullmatch(r"[\w.-]+", name) else None


def add_packages(notes: Notes, packages: list[Package]) -> None:
    """Note the packages of one conda environment, and what follows from them together."""
    named = {package.name: package for package in packages if package.installer == "conda"}
    for variant, cuda in (("pytorch-cpu", "cpu"), ("pytorch-gpu", None)):
        if variant in named and "torch" not in named:
            named["torch"] = named[variant]._replace(name="torch", cuda=cuda or named[variant].cuda)
            packages = [*packages, named["torch"]]
    torch = named.get("torch")
    if torch and not torch.cuda:
        packages = [_with_implied_build(torch, named) if each is torch else each for each in packages]
    notes.packages += packages
    for name, fact in (("python", "python.version"), ("cuda-nvcc", "toolkit.version")):
        notes.state(fact, named[name].version if name in named else None)


def _with_implied_build(torch: Package, named: dict[str, Package]) -> Package:
    """With the build that the packages beside it select, where torch's own build string does not say."""
    if "cpuonly" in named or ("pytorch-mutex" in named and named["pytorch-mutex"].build == "cpu"):
        return torch._replace(cuda="cpu")
    if torch.build:
        return torch
    # pytorch-cuda took over from cudatoolkit with torch 1.13. Beside a later torch, cudatoolkit selects nothing.
    selector = "cudatoolkit" if () < numbers(torch.version) < (1, 13) else "pytorch-cuda"
    if selector in named and (cuda := builds.major_minor(named[selector].version)):
        return torch._replace(cuda=cuda)
    return torch._replace(doubt=torch.doubt or f"{torch.file}:{torch.line} leaves the choice of build to conda")
