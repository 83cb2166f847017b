from envaudit.knowledge.packages import COMPANIONS
from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common import companion
from envaudit.rules.common.pairing import NO_DLL_PROCEDURE, Agreement, is_newer_than_listed, pairing
from envaudit.rules.rule import Hit, Needs, Outcomes, rule


@rule(
    "companion/other-torch",
    "A companion package was built for another torch",
    needs=["torch.version", *(f"packages.{name}" for name in COMPANIONS)],
    remedy="Install the release that pairs with this torch, from the same index.",
    symptoms=[
        companion.NMS_MISSING,
        companion.NO_CUSTOM_OPS,
        companion.NO_IMAGE_EXTENSION,
        companion.NEWER_PYTHON_API,
        companion.NO_CODEC,
        Prediction(
            "OSError: libtorchaudio.so: undefined symbol: _ZN3c10...",
            r"torch(audio|text|vision|codec)\S*: undefined symbol|Could not load this library: \S*torch(audio|codec)"
            r"|Symbol not found: _torch_library_impl",
        ),
        NO_DLL_PROCEDURE,
    ],
    sources=["https://github.com/pytorch/vision#installation", companion.VISION_EXTENSION],
)
def other_torch(case: Case) -> Outcomes:
    """torch's C++ interface changes with every minor release, so a compiled companion loads only beside the series
    that it was built for. Those on the stable ABI take any later torch.
    """
    for package in filter(case.env.packages.get, COMPANIONS):
        name, found = case.named(package), pairing(case, package)
        if not found and case.torch and is_newer_than_listed(case, package) and case.loads(package) is None:
            yield Needs(f"the torch that {name} is for: it is newer than the matrices")
        elif not found and case.torch and not case.loads(package):
            yield Needs(f"the torch that {name} was built for", listed=False)
        if not found or found.fit == Agreement.PAIRED:
            continue
        evidence = [f"{name} was built for {found.wants}", case.present(case.torch_name)]
        fatal, predicts = companion.load_failure(case, package)
        harmless = case.loads(package) and companion.NEWER_PYTHON_API not in predicts
        if found.fit == Agreement.OTHER_PATCH or harmless:
            why = "its files load with this torch all the same" if harmless else "so small a difference seldom matters"
            yield Hit(
                "note", f"{name} is for {found.wants}", [*evidence, why], [], cause=f"load:{package}", package=package
            )
            continue
        certain = found.fit == Agreement.OTHER_SERIES and (fatal or package != "torchvision")
        summary = f"{name} is for another torch"
        yield companion.mismatch_hit(package, summary, evidence, predicts, certain=certain, fatal=fatal)
