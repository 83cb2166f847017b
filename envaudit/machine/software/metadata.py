"""What one installation's own record says of it."""

import json
import re
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.machine.install_records import Installed
from envaudit.machine.paths import text_of
from envaudit.model.secrets import public_part, without_credentials
from envaudit.model.versions import dotted, local_tag, normalise, tagged_cuda

_FIRST_BYTES = 1 << 13
_MOST_BYTES = 1 << 20


class Metadata(NamedTuple):
    """The fields of METADATA or PKG-INFO that the audit uses."""

    name: str
    version: str
    requires: tuple[str, ...]


def read_metadata(fs: FileSystem, installed: Installed) -> Metadata:
    """Raises `OSError` where the file cannot be read, and `ValueError` where it is not metadata."""
    record = installed.record
    if record.endswith(".dist-info"):
        path = f"{record}/METADATA"
    else:
        path = f"{record}/PKG-INFO" if fs.is_dir(record) else record
    head, ended, _ = fs.read_text(path, _FIRST_BYTES).replace("\r\n", "\n").partition("\n\n")
    if not ended and len(head) > _FIRST_BYTES // 4:  # the fields can follow a whole licence
        head = fs.read_text(path, _MOST_BYTES).replace("\r\n", "\n").partition("\n\n")[0]
    head = f"\n{head}"
    name = re.search(r"\nName: *([A-Za-z0-9][\w.-]*)", head)
    version = re.search(r"\nVersion: *(v?[0-9][\w.+!-]{0,199})", head)
    if not name or not version:
        raise ValueError(f"{path} states no name and version")
    requires = [line.strip() for line in re.findall(r"\nRequires-Dist:(.*)", head)]
    if not requires and path.endswith("/PKG-INFO"):
        requires = text_of(fs, f"{record}/requires.txt").partition("\n[")[0].split()
    return Metadata(normalise(name[1]), version[1], tuple(requires))


def without_address(requirement: str) -> str:
    """`torch @ https://...` as `torch`: an address can hold a password."""
    return re.sub(r"\s*@\s*\S+", "", requirement) if "@" in requirement else requirement


def read_tags(fs: FileSystem, installed: Installed) -> tuple[str, ...]:
    return tuple(re.findall(r"(?m)^Tag: *(\S+)", text_of(fs, f"{installed.record}/WHEEL")))


def read_installer(fs: FileSystem, installed: Installed) -> str:
    """The first word of INSTALLER, in lower case; empty where there is none."""
    found = re.match(r"\w+", text_of(fs, f"{installed.record}/INSTALLER", 64))
    return found[0].lower() if found else ""


def is_editable(fs: FileSystem, installed: Installed) -> bool:
    return '"editable":true' in "".join(text_of(fs, f"{installed.record}/direct_url.json").split())


def read_url(fs: FileSystem, installed: Installed) -> str | None:
    """Where it was installed from, as pip would be told it, less all that may hold a credential."""
    try:
        origin = json.loads(text_of(fs, f"{installed.record}/direct_url.json") or "{}")
        url, repository = public_part(origin["url"]), origin.get("vcs_info")
        return f"{repository['vcs']}+{url}@{repository['commit_id']}" if repository else url
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def read_channel(fs: FileSystem, package: Installed) -> str | None:
    """A conda package's channel by name, without the address, which can hold a token."""
    for limit in (_FIRST_BYTES, 32 * _MOST_BYTES):
        if found := re.search(r'"channel":\s*"([^"]+)"', text_of(fs, package.record, limit)):
            break
    else:
        return None
    path = re.sub(r"^\w+://[^/]*", "", without_credentials(found[1]))
    path = re.sub(r"/t/[^/]+|/(?:noarch|(?:linux|win|osx)-\w+)/?$", "", path).strip("/")
    if path.startswith("pkgs/"):
        return "defaults"
    return "/".join(path.split("/")[-3 if "/label/" in path else -1 :]) or None


def cuda_of_version(version: str | None) -> str | None:
    """`12.1` from `0.17.2+cu121`, `cpu` from `+cpu`."""
    cuda = tagged_cuda(version)
    return dotted(cuda) if cuda else "cpu" if local_tag(version).startswith("cpu") else None


def cuda_of_build(build: str | None) -> str | None:
    """From conda's `py3.10_cuda11.8_cudnn8.7.0_0`, `py310_cu118`, `cuda126_mkl_py312` or `cpu_generic`."""
    if found := re.search(r"cuda([0-9]{1,2}\.[0-9])|(?:^|_)cu(?:da)?([0-9]{3}|[789][0-9])(?![0-9])", build or ""):
        return found[1] or f"{found[2][:-1]}.{found[2][-1]}"
    return "cpu" if re.search(r"(?:^|_)cpu", build or "") else None


def read_literals(fs: FileSystem, path: str) -> dict[str, str | None]:
    """The names that a module such as torch/version.py sets to a string or to None, at its top level."""
    assignment = r"""(?m)^(\w+)[ \t]*(?::[^=\n]*)?=[ \t]*(?:None\b|(['"])([^'"\n]{0,200})\2)"""
    return {name: value if quote else None for name, quote, value in re.findall(assignment, text_of(fs, path))}
