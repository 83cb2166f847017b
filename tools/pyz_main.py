"""The `__main__.py` of envaudit.pyz. Any Python must be able to parse it, so that an old one is told what is wrong."""

import os
import sys

ARCHIVE = os.path.dirname(os.path.abspath(__file__))


def isolate():
    """This may be the audited Python: import only from the archive and the standard library, and write no bytecode."""
    from importlib import machinery

    sys.dont_write_bytecode = True
    sys.pycache_prefix = None
    stdlib = os.path.dirname(os.__file__)
    own = [each for each in sys.path if each == stdlib or os.path.basename(each) in ("lib-dynload", "DLLs")]
    sys.path[:] = [ARCHIVE] + own  # noqa: RUF005
    sys.meta_path[:] = [machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder]
    for name in list(sys.modules):  # What .pth files and sitecustomize have imported.
        if name != "__main__" and name.partition(".")[0] not in sys.stdlib_module_names:
            del sys.modules[name]


def use_bundled_bytecode():
    """zipimport ignores `__pycache__`, and compiles each module twice. This loader reads it as from a folder."""
    from importlib.machinery import ModuleSpec, SourceFileLoader
    from zipimport import zipimporter

    archive = zipimporter(ARCHIVE)

    class Loader(SourceFileLoader):
        def get_data(self, path):
            return archive.get_data(path)

        def path_stats(self, path):
            return {"mtime": 0}

        def get_resource_reader(self, name):
            return zipimporter(os.path.dirname(os.path.dirname(self.path))).get_resource_reader(name)

    class Finder(zipimporter):
        def find_spec(self, name, target=None):
            try:
                package = self.is_package(name)
            except ImportError:
                return zipimporter.find_spec(self, name, target)
            stem = os.path.join(ARCHIVE, self.prefix, name.rpartition(".")[2])
            path = os.path.join(stem, "__init__.py") if package else stem + ".py"
            spec = ModuleSpec(name, Loader(name, path), origin=path)
            spec.has_location = True
            spec.submodule_search_locations = [stem] if package else None
            return spec

    sys.path_hooks[sys.path_hooks.index(zipimporter)] = Finder
    sys.path_importer_cache.clear()


if __name__ == "__main__":
    if sys.version_info[:2] < (3, 10):  # noqa: UP036
        found = ".".join(map(str, sys.version_info[:2]))
        sys.stderr.write("envaudit needs Python 3.10 or later, and this is " + found + ". Run it with a newer one, ")
        sys.stderr.write("and name this one with --python.\n")
        sys.exit(2)
    isolate()
    use_bundled_bytecode()
    from envaudit.cli import run

    run()
