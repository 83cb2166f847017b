"""The software half of a snapshot, from files alone. Nothing of the audited system is imported or run."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from envaudit.files import FileSystem
from envaudit.machine.binaries.inspection import inspect_binaries
from envaudit.machine.install_records import Records
from envaudit.machine.paths import Shell
from envaudit.machine.provenance import Provenance
from envaudit.machine.software.choose_interpreter import choose_interpreter
from envaudit.machine.software.imports import Importer
from envaudit.machine.software.integrity import inspect_integrity
from envaudit.machine.software.interpreter import (
    Interpreter,
    calling_interpreter,
    include_folder,
    read_kind,
    read_manager,
    read_version,
)
from envaudit.machine.software.packages import read_packages
from envaudit.machine.software.search_path import read_search_path
from envaudit.machine.software.startup import why_unstartable
from envaudit.machine.software.system import read_system
from envaudit.machine.software.toolkit import read_toolkit
from envaudit.machine.software.torch_facts import read_torch
from envaudit.machine.software.unread import note_unread, with_unread
from envaudit.model.imports import Imports
from envaudit.model.snapshot import Environment, Python, Torch
from envaudit.model.versions import dotted

_CALLING = "the calling interpreter"


class Software(NamedTuple):
    """An install, while its files can still be read."""

    environment: Environment
    variables: Mapping[str, str]
    records: Records
    importer: Importer
    stdlib: str | None


Follow = Callable[[Software], Imports | None]
"""Follows a job's imports."""


def collect_software(
    fs: FileSystem,
    variables: Mapping[str, str],
    python: str | None,
    cwd: str | None = None,
    calling: bool = False,
    follow: Follow | None = None,
) -> Environment:
    """What a process started there with these variables would find.

    `python` is an interpreter, a command or an environment's folder; without it, one is chosen. Raises `InputError`
    where it names none. With `calling`, it is the one that runs this code, with the search path that it has.
    """
    shell, notes = Shell(fs, variables, cwd), Provenance()
    choice = (calling_interpreter(shell), _CALLING) if calling else choose_interpreter(shell, python)
    environment = Environment(
        host=read_system(shell, choice[0].executable if choice else None, notes),
        toolkit=read_toolkit(shell, notes),
        source="live" if fs.live else "root",
        collected_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    )
    if choice is None:
        notes.absent += ["python", "torch"]
        return with_unread(notes.onto(replace(environment, packages_complete=True)), fs, ())
    return _with_python(environment, shell, *choice, notes=notes, cwd=cwd, follow=follow)


def _with_python(
    environment: Environment,
    shell: Shell,
    python: Interpreter,
    reason: str,
    notes: Provenance,
    cwd: str | None,
    follow: Follow | None,
) -> Environment:
    search_path = read_search_path(shell, python)
    if reason == _CALLING:
        folders = (shell.absolute(item) for item in sys.path if isinstance(item, str) and item)
        search_path = search_path._replace(folders=tuple(filter(shell.fs.is_dir, dict.fromkeys(folders))))
    importer = Importer(shell.fs, search_path)
    records = Records(shell.fs, search_path.folders, python.base if python.sees_base else python.prefix)
    packages = read_packages(records, importer, notes)
    copies = packages.copies
    environment = replace(
        environment,
        python=_describe(shell, python, reason, search_path.folders, notes),
        packages=packages.versions,
        packages_complete=not records.unreadable,
        distributions=tuple(copy.distribution for copy in copies),
        constraints=packages.constraints,
        requirements=packages.requirements,
        not_from_index=packages.not_from_index,
    )
    notes.origins["packages"] = "the installers' records"
    torch = read_torch(importer, environment.distribution("torch"), shell.variables, notes)
    if records.unreadable:
        notes.unknown["packages" if torch else "torch"] = next(iter(records.unreadable.values()))
    elif torch is None:
        notes.absent.append("torch")
    if torch and torch.accelerator == "cpu" and environment.host.os == "macos" and environment.host.machine != "x86_64":
        torch = replace(torch, accelerator="mps")
    environment = notes.onto(replace(environment, torch=torch or Torch()))
    unstartable = None if reason == _CALLING else why_unstartable(shell.fs, python)
    environment = inspect_integrity(environment, shell, records, importer, copies, unstartable=unstartable)
    environment = inspect_binaries(records, environment, cwd)
    environment = note_unread(environment, shell, records, importer, copies)
    if follow is None or unstartable:
        return environment
    return replace(
        environment, imports=follow(Software(environment, shell.variables, records, importer, python.stdlib))
    )


def _describe(shell: Shell, python: Interpreter, reason: str, folders: tuple[str, ...], notes: Provenance) -> Python:
    version, origin = read_version(shell.fs, python) or (None, "")
    if reason == _CALLING:
        version, origin = dotted(sys.version_info[:3]), _CALLING
    if version:
        notes.origins["python.version"] = origin
    else:
        notes.unknown["python.version"] = f"no file near {python.executable} states it"
    if python.base is None:
        notes.unknown["python.headers"] = f"the Python that {python.prefix} was made from is gone"
    marker = python.venv is None and shell.fs.is_file(f"{python.stdlib}/EXTERNALLY-MANAGED")
    return Python(
        version=version,
        executable=python.executable or None,
        prefix=python.prefix or "/",
        kind=read_kind(shell.fs, python),
        manager=read_manager(shell.fs, python),
        chosen_by=reason,
        search_path=folders,
        headers=None if python.base is None else include_folder(shell.fs, python) is not None,
        externally_managed=marker,
    )
