"""Which of an archive's images to audit."""

from collections.abc import Iterable
from platform import machine

from envaudit.machine.image.archive import Archive
from envaudit.machine.image.manifest import Manifest
from envaudit.model.errors import InputError
from envaudit.model.platforms import machine_of


def choose(archive: Archive, manifests: list[Manifest], name: str | None, platform: str | None) -> Manifest:
    """By name and platform. Of several platforms, as Docker does, the one that this machine would run."""
    found = [each for each in manifests if name is None or _short(name) in map(_short, each.names)]
    if not found:
        raise InputError(f"it has no image named {name}; it has {_names(manifests)}")
    if platform:
        found = _for_platform(found, platform)
    found = [each for each in found if each.os == "linux"] or found
    found = [each for each in found if all(archive.has(layer.name) for layer in each.layers)] or found
    _require_one_per_platform(found)
    found = [each for each in found if each.machine == machine_of(machine())] or found
    if len({each.machine for each in found}) > 1:
        raise InputError(f"it has several platforms ({_list(each.platform for each in found)}); give --platform")
    if found[0].os != "linux":
        raise InputError(f"it is an image for {found[0].os}, and only Linux images are read")
    return found[0]


def _for_platform(manifests: list[Manifest], platform: str) -> list[Manifest]:
    """`linux/arm64`, `linux/arm64/v8`, `arm64` or `aarch64`."""
    system, architecture = (platform.lower() if "/" in platform else f"linux/{platform.lower()}").split("/")[:2]
    found = [each for each in manifests if (each.os, each.machine) == (system, machine_of(architecture))]
    if not found:
        raise InputError(f"it has no image for {platform}; it has {_list(each.platform for each in manifests)}")
    return found


def _require_one_per_platform(manifests: list[Manifest]) -> None:
    """Two tags of an image, or two compressions of it, have the same configuration."""
    configs = {each.platform: each.config for each in manifests}
    if any(each.config != configs[each.platform] for each in manifests):
        raise InputError(f"it holds several images ({_names(manifests)}); choose one with --image PATH:NAME")


def _short(name: str) -> str:
    """As people type it: `docker.io/library/app:latest` is `app`."""
    return name.removeprefix("localhost/").removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")


def _names(manifests: list[Manifest]) -> str:
    return _list(each.names[0] if each.names else "one with no name" for each in manifests)


def _list(items: Iterable[str]) -> str:
    distinct = sorted(set(items))
    return ", ".join(distinct[:8]) + (", ..." if len(distinct) > 8 else "")
