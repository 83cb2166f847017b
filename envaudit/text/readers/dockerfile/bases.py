"""What a base image's tag says is in it."""

import re
from collections.abc import Iterator

from envaudit.knowledge.data import data_folder, read_rows
from envaudit.model.versions import numbers
from envaudit.text import builds
from envaudit.text.interface import Notes, Package

_PIP_IMAGES_FROM = (2, 5)
"""Earlier pytorch/pytorch images install torch with conda (pytorch/pytorch:Dockerfile)."""
_OLD_GLIBC = {
    r"centos:?7|ubi7|oraclelinux:7": "2.17",
    r"ubuntu:?16\.04|xenial": "2.23",
    r"debian:9|stretch": "2.24",
    r"amazonlinux:2": "2.26",
    r"ubuntu:?18\.04|bionic": "2.27",
}
"""The distributions that are too old for manylinux_2_28 wheels (github.com/mayeut/pep600_compliance)."""


def describe(image: str, notes: Notes, torch: Package) -> Iterator[Package]:
    """Note the facts that the tag gives, and yield the image's torch, if it has one. `torch` has the FROM's place."""
    repository, _, tag = re.sub(r"^[^/.:]*[.:][^/]*/|library/", "", image.partition("@sha256")[0]).partition(":")
    place = f"{torch.file}:{torch.line}"
    plain = re.fullmatch(r"[\w./:-]{1,200}(?:@sha256:\w+)?", image)
    notes.state("image.reference", image if plain else None)
    if repository.endswith("nvidia/pytorch"):
        yield _ngc(tag, notes, torch._replace(doubt=f"the matrices do not say which torch the image at {place} has"))
    elif repository.endswith("pytorch/pytorch"):
        yield _official(tag, notes, torch._replace(doubt=f"the image's tag at {place} names no version of it"))
    elif repository.endswith(("nvidia/cuda", "nvidia/cudagl")) and "devel" in tag:
        notes.state("toolkit.version", builds.major_minor(tag))
    elif repository == "python" and (version := re.match(r"\d\.\d+(?:\.\d+)?", tag)):
        notes.state("python.version", version[0])
    elif repository == "rocm/pytorch":
        notes.state("torch.accelerator", "rocm")
    if re.search(r"(?:^|[/:-])(?:alpine|musl)", f"{repository}:{tag}") and "glibc" not in image:
        notes.absent.add("host.glibc")
    for distribution, glibc in _OLD_GLIBC.items():
        notes.state("host.glibc", glibc if re.search(rf"\b(?:{distribution})\b", image) else None)
    if not plain:
        notes.unknown["torch"] = f"the base image at {place} depends on a build argument"


def _official(tag: str, notes: Notes, torch: Package) -> Package:
    """`2.4.0-cuda12.1-cudnn9-runtime`."""
    match = re.match(r"(\d+\.\d+(?:\.\d+)?)-cuda(\d+\.\d+)", tag)
    if not match:
        return torch
    version = match[1] if match[1].count(".") == 2 else f"{match[1]}.0"
    notes.state("toolkit.version", match[2] if tag.endswith("devel") else None)
    installer = "pip" if numbers(version) >= _PIP_IMAGES_FROM else "conda"
    return torch._replace(version=version, cuda=match[2], installer=installer, doubt=None)


def _ngc(tag: str, notes: Notes, torch: Package) -> Package:
    """`24.05-py3`. A release that the table lacks has the CUDA of its neighbours, if they agree."""
    rows, release = read_rows(data_folder() / "ngc.csv"), numbers(tag)
    before = [row for row in rows if numbers(row["release"]) <= release][-1:]
    after = [row for row in rows if numbers(row["release"]) >= release][:1]
    torch = torch._replace(installer="ngc")
    if not (before and after and before[0]["cuda"] == after[0]["cuda"]):
        return torch
    row = before[0] if before == after else {"cuda": before[0]["cuda"]}
    notes.state("toolkit.version", row["cuda"])
    notes.state("python.version", row.get("python") or None)
    return torch._replace(version=row.get("torch") or None, cuda=row["cuda"])
