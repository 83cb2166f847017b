"""One system and processor under the names that snapshots, images and requirement markers give it."""

from envaudit.model.versions import Numbers, dotted

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_MARKER_SYSTEMS = {"windows": ("win32", "Windows", "nt"), "macos": ("darwin", "Darwin", "posix")}
_MARKER_MACHINES = {("windows", "x86_64"): "AMD64", ("windows", "aarch64"): "ARM64", ("macos", "aarch64"): "arm64"}


def machine_of(name: str) -> str:
    """As `host.machine` has it: `x86_64` from `amd64` or `AMD64`."""
    return _MACHINES.get(name.lower(), name.lower())


def image_architecture(machine: str) -> str:
    """As `--platform` has it: `amd64` from `x86_64`."""
    return next((name for name, same in _MACHINES.items() if same == machine), machine)


def marker_values(os: str, machine: str, python: Numbers) -> dict[str, str]:
    """What CPython would give a requirement's markers there. Without `python`, its versions are left out."""
    sys_platform, system, os_name = _MARKER_SYSTEMS.get(os, ("linux", "Linux", "posix"))
    versions = {
        "python_version": dotted(python[:2]),
        "python_full_version": dotted(python),
        "implementation_version": dotted(python),
    }
    return {
        "sys_platform": sys_platform,
        "platform_system": system,
        "os_name": os_name,
        "platform_machine": _MARKER_MACHINES.get((os, machine), machine),
        "platform_release": "0",
        "platform_version": "0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        **(versions if python else {}),
    }
