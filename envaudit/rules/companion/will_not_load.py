from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.companion import VISION_EXTENSION
from envaudit.rules.common.load_faults import LD_SO, failures, package_hit
from envaudit.rules.rule import Outcomes, rule


@rule(
    "companion/will-not-load",
    "A companion package's compiled files do not load beside this torch",
    needs=["binaries"],
    remedy="Install the release that pairs with this torch, from the same index.",
    symptoms=[
        Prediction(
            "OSError: Could not load this library: torchaudio/lib/libtorchaudio.so",
            r"Could not load this library: \S*torch(audio|codec|text|vision)|libav(util|codec)\.so\.\d+: cannot open",
        )
    ],
    sources=[VISION_EXTENSION, LD_SO],
)
def will_not_load(case: Case) -> Outcomes:
    """Its files ask for libraries or functions that this torch does not have, whatever the version numbers say.
    torchvision hides the loader's error, and fails later with another.
    """
    for faults in failures(case, will_not_load.id):
        yield package_hit(case, faults)
