"""The loader's faults as facts of the snapshot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from envaudit.elf.loader import Fault
from envaudit.machine.binaries.library_providers import Attempt, LibraryProviders, blamed, with_loaders
from envaudit.machine.binaries.torch_import import Imported
from envaudit.model.binaries import LoadFault

_MAX_FAULTS = 24

Load = Callable[[Imported], Imported]


def describe_faults(suppliers: LibraryProviders, package: str, module: str, load: Load) -> Iterator[LoadFault]:
    """The first fault that each library is to blame for, where `load` opens a module after `import torch`."""
    firsts: dict[str | None, Fault] = {}
    for fault in load(suppliers.torch.run(suppliers.variables)).faults:
        firsts.setdefault(blamed(fault), fault)
    for name, fault in list(firsts.items())[:_MAX_FAULTS]:
        supplier = suppliers.describe(name, partial(_retry, load, fault, name), culprit=True) if name else None
        if not (supplier and supplier.unshadowed_by) and fault.needed_by.place.item is not None:
            # The file that asks may be the stranger, and the library that it asks of the right one.
            name = fault.needed_by.name
            asker = suppliers.describe(name, partial(_retry, load, fault, name), culprit=True)
            supplier = asker if asker.unshadowed_by else supplier
        yield LoadFault(package, module, fault.kind, fault.name, fault.needed_by.path, fault.text, supplier)


def _retry(load: Load, fault: Fault, library: str, imported: Imported) -> Attempt:
    process, faults = load(imported)
    cured = all((each.kind, each.name) != (fault.kind, fault.name) for each in faults)
    return Attempt(with_loaders(process.names.get(library)), [*imported.faults, *faults], cured)
