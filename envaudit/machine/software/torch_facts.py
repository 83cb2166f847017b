"""The torch that `import torch` would find, from its version.py and its record."""

from collections.abc import Mapping

from envaudit.machine.paths import refusal
from envaudit.machine.provenance import Provenance
from envaudit.machine.software.imports import Importer
from envaudit.machine.software.metadata import read_literals
from envaudit.model.snapshot import Distribution, Torch
from envaudit.model.versions import installer_of, local_tag, numbers


def read_torch(
    importer: Importer, distribution: Distribution | None, variables: Mapping[str, str], notes: Provenance
) -> Torch | None:
    """None where there is none. Anything else named `torch` ahead of it is passed over, and reported separately."""
    found = importer.find_all("torch")
    if found and found[0].namespace and (refused := refusal(importer.fs, found[0].path)):
        notes.unknown["binaries"] = refused
    # An editable install's hook can leave what the build made, version.py too, in a bare folder of site-packages.
    modules = [module for module in found if not module.namespace or found[0].hooked]
    for module in modules:
        stated = read_literals(importer.fs, f"{module.path}/version.py")
        if numbers(version := stated.get("__version__") or ""):
            notes.origins["torch"] = f"{module.path}/version.py"
            installer = _installer(version, distribution, variables)
            return Torch(version, stated.get("cuda"), installer, accelerator=_built_for(stated), path=module.path)
        if distribution and distribution.path == module.folder:
            break
    else:
        if not modules and not distribution:
            return None
    path = module.path if modules else None
    reason = f"{path}/version.py is missing or states no version" if path else "its files were not found"
    if distribution is None:
        notes.unknown["torch.version"] = reason
        return Torch(path=path)
    notes.origins["torch"] = f"its metadata in {distribution.path}"
    notes.unknown["torch.cuda"] = reason
    return Torch(distribution.version, installer=_installer(distribution.version, distribution, variables), path=path)


def _built_for(stated: Mapping[str, str | None]) -> str | None:
    if stated.get("hip"):
        return "rocm"
    if stated.get("cuda"):
        return "cuda"
    if stated.get("xpu") or local_tag(stated.get("__version__")).startswith("xpu"):
        return "xpu"
    return "cpu" if "cuda" in stated else None


def _installer(version: str, distribution: Distribution | None, variables: Mapping[str, str]) -> str:
    """What the version tells, corrected by how it was installed."""
    told = {installer_of(version), installer_of(distribution.version if distribution else None)}
    if distribution and distribution.editable and "NVIDIA_PYTORCH_VERSION" not in variables:
        return "source"
    # An NGC image keeps its variable after pip has replaced its torch.
    if "ngc" in told or ("source" in told and "NVIDIA_PYTORCH_VERSION" in variables):
        return "ngc"
    if distribution and distribution.installer == "conda":
        return "conda"
    return "source" if "source" in told or (distribution and distribution.editable) else "pip"
