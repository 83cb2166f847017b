"""The snapshot of the machine that envaudit runs on."""

import os
from dataclasses import replace

from envaudit.files import LiveFileSystem
from envaudit.machine.host.driver import read_driver, read_gpus
from envaudit.machine.host.driver_process import DriverQuery
from envaudit.machine.host.resources import read_machine
from envaudit.machine.provenance import Provenance
from envaudit.machine.root import describe_image
from envaudit.machine.software import Follow, collect_software
from envaudit.model.snapshot import Environment


def collect_live(python: str | None = None, calling: bool = False, follow: Follow | None = None) -> Environment:
    """Reads the files while a child process asks the driver. Raises `InputError` where `python` names no Python.

    With `calling`, the Python is the one that runs this code.
    """
    python = python and os.path.expanduser(python)
    fs, notes = LiveFileSystem(), Provenance()
    with DriverQuery() as query:
        environment = collect_software(fs, os.environ, python, _working_folder(), calling, follow)
        host = read_machine(fs, os.environ, environment.host, notes)
        transcript = query.result()
    driver = read_driver(fs, transcript, notes, os.environ)
    gpus = read_gpus(fs, transcript, host.pci_gpus, notes)
    environment = notes.onto(replace(environment, host=host, driver=driver, gpus=gpus))
    return describe_image(fs, environment) if host.container else environment


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return None
