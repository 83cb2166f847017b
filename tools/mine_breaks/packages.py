"""The packages that training jobs use most, and the imports that such jobs make of them."""

from collections.abc import Mapping
from typing import NamedTuple


class Package(NamedTuple):
    """A distribution. Any of them can be the provider in a pair, and one with `statements` also the importer."""

    name: str
    modules: tuple[str, ...]
    """What it installs, as others import it."""
    statements: tuple[str, ...] = ()
    """The first is made by every job that uses the package."""
    beside: Mapping[str, tuple[str, ...]] = {}
    """For a statement, the packages that it needs although the metadata does not require them."""


def _package(name: str, module: str = "", *names: str, beside: tuple[str, ...] = ()) -> Package:
    """One that is imported whole, and for each of `names`. Those with a dot are modules."""
    module = module or name.replace("-", "_")
    more = [f"import {each}" if "." in each else f"from {module} import {each}" for each in names]
    return Package(name, (module,), (f"import {module}", *more), dict.fromkeys(more, beside))


FROM_INSTALLS = ("torch", "torchvision")
"""Too large to fetch for each release: all their releases are read in place, and those of `--install` are imported."""

# The most used first, since a run that is cut short gets to the first ones.
PACKAGES = (
    _package("transformers", "", "Trainer", "AutoModelForCausalLM", "pipeline", beside=("torch", "accelerate")),
    _package("peft"),
    _package("accelerate"),
    _package("datasets"),
    _package("trl", "", "SFTTrainer", "DPOTrainer", "GRPOTrainer", beside=("torch",)),
    _package("diffusers", "", "StableDiffusionPipeline", beside=("torch", "transformers")),
    _package("sentence-transformers"),
    _package("huggingface-hub", "", "HfApi"),
    _package("wandb"),
    _package("pandas"),
    _package("pyarrow"),
    _package("scipy", "", "scipy.stats"),
    _package("scikit-learn", "sklearn", "sklearn.metrics"),
    _package("tensorboard", "", "tensorboard.compat.proto.event_pb2"),
    _package("lightning"),
    _package("pytorch-lightning"),
    _package("torchmetrics"),
    _package("timm"),
    _package("matplotlib", "", "matplotlib.pyplot"),
    _package("evaluate"),
    _package("deepspeed"),
    _package("pydantic", "", "BaseModel"),
    _package("pydantic-core"),
    _package("numba"),
    _package("opencv-python-headless", "cv2"),
    _package("open-clip-torch", "open_clip"),
    _package("albumentations"),
    _package("tensorboardx", "tensorboardX"),
    _package("lightning-utilities"),
    _package("hydra-core", "hydra"),
    _package("tokenizers"),
    Package("torch", ("torch",)),
    Package("torchvision", ("torchvision",)),
    Package("numpy", ("numpy",)),
    Package("safetensors", ("safetensors",)),
    Package("protobuf", ("google.protobuf",)),
    Package("setuptools", ("setuptools", "pkg_resources")),
    Package("fsspec", ("fsspec",)),
    Package("pillow", ("PIL",)),
    Package("packaging", ("packaging",)),
    Package("typing-extensions", ("typing_extensions",)),
    Package("omegaconf", ("omegaconf",)),
    Package("httpx", ("httpx",)),
)
