"""A real, empty venv, into which a test writes two small distributions."""

import subprocess
import sys
import venv
from textwrap import dedent

import packaging

from envaudit import api
from tests.collector.tree import Tree
from tests.support import clean_variables


class Venv:
    """`app 1.0` imports `dep 2.0`. A file belongs to the one whose name starts its path."""

    def __init__(self, folder, files, job="import app", requires=("dep",)):
        self.home, self.script = folder / "venv", folder / "job" / "train.py"
        venv.EnvBuilder(symlinks=True).create(self.home)
        site = f"/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
        files = {"app/__init__.py": "", "dep/__init__.py": "old = 1\n__version__ = '2.0'", **files}
        files = {path: dedent(text) for path, text in files.items()}
        own = {path: files.pop(path) for path in list(files) if path.startswith("job/")}
        tree = Tree(self.home)
        tree.install(
            "app", "1.0", {p: t for p, t in files.items() if not p.startswith("dep")}, site=site, requires=requires
        )
        tree.install("dep", "2.0", {p: t for p, t in files.items() if p.startswith("dep")}, site=site)
        tree.link(f"{site}/packaging", packaging.__path__[0])
        self.tree, self.site, self.site_inside = tree, tree.at(site), site
        for path, text in {"job/train.py": dedent(job), **own}.items():
            Tree(folder).write(path, text)

    def really(self, **variables):
        command = [self.home / "bin/python", "-B", self.script]
        return subprocess.run(command, capture_output=True, text=True, env=clean_variables(**variables))

    def follow(self, code=None):
        return api.collect(self.home, job=api.read_job(code=[code or self.script])).imports
