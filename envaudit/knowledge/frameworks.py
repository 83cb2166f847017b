"""The CUDA and cuDNN that packages with no CUDA in their version load, as PyPI publishes them: TensorFlow, vllm."""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from envaudit.knowledge.entries.ranges import contains, parse_range
from envaudit.knowledge.table import VersionCell, version_cell
from envaudit.knowledge.torch import release_numbers
from envaudit.model.versions import Numbers, dotted, local_tag

_JAX_CHANGELOG = "https://github.com/jax-ml/jax/blob/main/CHANGELOG.md"


def _range(text: str) -> str:
    if parse_range(text) is None:
        raise ValueError(f"{text!r} is not a range of versions")
    return text


class FrameworkBuild(NamedTuple):
    """What a range of one package's releases needs."""

    package: str
    versions: Annotated[str, _range]
    cuda: VersionCell
    """From CUDA 11 on, the libraries of any minor of this major will do."""
    cudnn: Annotated[Numbers, lambda text: version_cell(text) if text else ()]
    """The major that it loads and, where it checks that, the lowest minor. Empty where it needs none."""
    source: str


def find_build(rows: Sequence[FrameworkBuild], package: str, version: str) -> FrameworkBuild | None:
    """None for a release that the table does not cover. Of overlapping rows a site's, which come last, wins."""
    if package == "jaxlib":
        return _tagged_jaxlib(version)
    release = dotted(release_numbers(version) or (0,))
    return next((row for row in reversed(rows) if row.package == package and contains(row.versions, release)), None)


def _tagged_jaxlib(version: str) -> FrameworkBuild | None:
    """Before its plugins, JAX had a jaxlib for each pair: `0.4.20+cuda12.cudnn89`."""
    tag = re.fullmatch(r"cuda(1[0-9])\.cudnn([0-9])([0-9])[0-9]?", local_tag(version))
    if not tag:
        return None
    return FrameworkBuild("jaxlib", version, (int(tag[1]),), (int(tag[2]), int(tag[3])), _JAX_CHANGELOG)
