"""The ptxas that triton would run for each GPU.

Sources: triton-lang/triton:third_party/nvidia/backend/compiler.py and python/triton/knobs.py, and
`_set_triton_ptxas_path` in pytorch/pytorch:torch/_inductor/runtime/compile_tasks.py.
"""

import re

from envaudit.machine.compiler_versions import cuda_release
from envaudit.machine.paths import Shell, parent, resolved, text_of
from envaudit.machine.software.imports import Importer
from envaudit.model.integrity import Assembler
from envaudit.model.snapshot import Environment

_FIRST = "TRITON_PTXAS_PATH"
_LAYOUTS = {
    "backends/nvidia/compiler.py": "backends/nvidia/bin",
    "compiler/compiler.py": "third_party/cuda/bin",
    "compiler.py": "third_party/cuda/bin",
}
"""The module that calls ptxas, and the folder that has it: from 3.0, in 2.1 to 2.3, and in 2.0."""


def read_ptxas(environment: Environment, shell: Shell, importer: Importer) -> tuple[Assembler, ...]:
    """Nothing where there is no triton, or where its files do not tell."""
    triton = importer.find("triton")
    if triton is None or triton.namespace:
        return ()
    for module, folder in _LAYOUTS.items():
        if source := text_of(shell.fs, f"{triton.path}/{module}"):
            return _chosen_by(source, f"{triton.path}/{folder}", environment, shell)
    return ()


def _chosen_by(source: str, folder: str, environment: Environment, shell: Shell) -> tuple[Assembler, ...]:
    """What the module with this source would run, where `folder` has triton's own programs."""
    majors = re.findall(r"if major (==|>=) ([0-9]{1,3})\b", _function(source, "ptx_get_version"))
    highest = max(int(major) for _, major in majors) if majors and ">=" not in dict(majors) else None

    def first_usable(variable: str, capability: str | None, candidates: dict[str, str]) -> list[Assembler]:
        for origin, path in {"variable": shell.variables.get(variable, ""), **candidates}.items():
            if path and (program := shell.which(shell.absolute(path))):
                version = cuda_release(shell.fs, shell.unwrapped(program))
                return [
                    Assembler(
                        path=program,
                        version=version,
                        source=origin,
                        variable=variable,
                        from_capability=capability,
                        highest_major=highest,
                    )
                ]
        return []

    torch = environment.torch.path
    candidates = {
        "torch": f"{torch}/bin/ptxas" if torch and _FIRST not in shell.variables else "",
        "triton": f"{folder}/ptxas",
        "conda": f"{environment.python.prefix}/bin/ptxas" if environment.python.kind == "conda" else "",
    }
    first = first_usable(_FIRST, None, candidates)
    chooser = _function(source, "get_ptxas")
    if "blackwell" not in chooser:
        return tuple(first)
    splits = re.findall(r"arch (?:>=|<) ([0-9]{1,2})([0-9])\b", chooser)
    if len(splits) != 1:
        return ()
    # triton 3.3 keeps the file's hyphen in the variable's name.
    variable = "TRITON_PTXAS_BLACKWELL_PATH" if "knobs" in chooser else "TRITON_PTXAS-BLACKWELL_PATH"
    second = first_usable(variable, ".".join(splits[0]), {"triton": f"{folder}/ptxas-blackwell"})
    return (*first, *second) if first and second else ()


def _function(source: str, name: str) -> str:
    found = re.search(rf"\ndef {name}\(.*(?:\n(?:[ \t].*)?)*", source)
    return found[0] if found else ""


def toolkit_ptxas(environment: Environment, shell: Shell) -> Assembler | None:
    """The ptxas beside nvcc."""
    toolkit = environment.toolkit
    nvcc = shell.which(f"{toolkit.path}/bin/nvcc") if toolkit.path and toolkit.version else None
    ptxas = nvcc and shell.which(f"{parent(resolved(shell.fs, shell.unwrapped(nvcc)))}/ptxas")
    return Assembler(ptxas, toolkit.version, "toolkit") if ptxas else None
