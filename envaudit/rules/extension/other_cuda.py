import re

from envaudit.model.findings import Prediction
from envaudit.model.versions import dotted, local_tag, tagged_cuda
from envaudit.rules.case import Case
from envaudit.rules.common.pairing import built_for, has_cuda_libraries, pypi_cuda_major
from envaudit.rules.extension.common import PYG, extension_hit, extensions, tagged_torch
from envaudit.rules.rule import Outcomes, rule


@rule(
    "extension/other-cuda",
    "A compiled package was built with another CUDA",
    needs=["binaries", "torch.version", "packages_complete"],
    remedy="Install the build for torch's CUDA, or rebuild the package against it.",
    symptoms=[
        Prediction(
            "RuntimeError: Detected that PyTorch and torch_sparse were compiled with different CUDA versions.",
            r"PyTorch and (?!torchvision|torchaudio)\w+ were compiled with different CUDA",
        ),
        Prediction(
            "ImportError: libcudart.so.11.0: cannot open shared object file",
            r"libcudart\.so[\d.]*: cannot open|undefined symbol: __cuda(Register|Pop|Push)",
        ),
    ],
    sources=[PYG, "https://github.com/facebookresearch/xformers/blob/main/xformers/_cpp_lib.py"],
)
def other_cuda(case: Case) -> Outcomes:
    """It needs the runtime library of its own CUDA major, which torch does not bring."""
    cuda, cpu = case.build.cuda, case.build.accelerator == "cpu"
    for package in extensions(case):
        version = case.env.packages[package]
        built = built_for(case, package) if package == "xformers" else None
        major = re.match(r"cu(1[1-9])torch", local_tag(version))
        own = built.cuda if built else (int(major[1]), 0) if major else tagged_cuda(version)
        links_torch = bool(built or tagged_torch(version) or package in case.matrices.companions.packages)
        presumed = bool(built and built.presumed)
        if not own and (default := pypi_cuda_major(case, package)) and case.loads(package) is None:
            own, presumed = None if has_cuda_libraries(case, default) else (default, 0), True
        if own and links_torch and (cpu or (cuda and cuda[0] != own[0])):
            has = f"has CUDA {dotted(cuda)}" if cuda else "is a CPU build"
            doubt = ", if it is PyPI's default build" if presumed else ""
            evidence = [f"it was built with CUDA {own[0]}{doubt}", f"{case.torch_name} {has}"]
            missing = Prediction(
                f"ImportError: libcudart.so.{own[0]}: cannot open shared object file",
                r"lib(cu\w+|nvrtc|torch_cuda\w*|c10_cuda)\.so[\d.]*: cannot open|were compiled with different CUDA",
            )
            yield extension_hit(case, package, "is for another CUDA", evidence, missing, certain=cpu)
