from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.common.load_faults import (
    LD_SO,
    failures,
)
from envaudit.rules.common.loading import extension_hit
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
    sources=["https://github.com/pytorch/vision/blob/main/torchvision/extension.py", LD_SO],
)
def companion_will_not_load(case: Case) -> Outcomes:
    """Its files ask for libraries or functions that this torch does not have, whatever the version numbers say.
    torchvision hides the loader's error, and fails later with another.
    """
    for faults in failures(case, companion_will_not_load.id):
        yield extension_hit(case, faults)
