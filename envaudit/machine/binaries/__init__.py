"""What the compiled files of an environment say: what will load, in which version, and for which GPUs."""

from envaudit.files import FileSystem
from envaudit.machine.install_records import Records
from envaudit.machine.provenance import Provenance
from envaudit.model.snapshot import Environment

_SYSTEMS = {"windows": "Windows", "macos": "macOS"}


def inspect_binaries(
    fs: FileSystem, environment: Environment, cwd: str | None, records: Records | None = None
) -> Environment:
    """The environment with `binaries` set, and with what the files tell of torch and cuDNN."""
    if environment.torch.path is None:
        return environment
    if environment.host.os in _SYSTEMS:
        notes = Provenance()
        notes.unknown["binaries"] = f"compiled files are not checked on {_SYSTEMS[environment.host.os]}"
        return notes.onto(environment)
    from envaudit.machine.binaries.inspection import Inspection

    return Inspection(fs, environment, environment.torch.path, cwd).run(records or Records.of(fs, environment))
