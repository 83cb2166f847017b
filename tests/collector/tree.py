"""Small file systems that look like Python installations."""

import base64
import hashlib
import os

from envaudit import api
from envaudit.files import FileSystem
from envaudit.machine.software import collect_software
from envaudit.model.codec import encode
from tests.support import environment as read

SITE = "/venv/lib/python3.11/site-packages"


class Tree:
    """A root to put files in, by the paths that the audited system would see."""

    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)

    def at(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, content=""):
        self.at(path).parent.mkdir(parents=True, exist_ok=True)
        self.at(path).unlink(missing_ok=True)
        self.at(path).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.at(path).chmod(0o755)

    def link(self, path, target):
        self.at(path).parent.mkdir(parents=True, exist_ok=True)
        os.symlink(target, self.at(path))

    def python(self, prefix="/usr/local", version="3.11.9", lib="lib", site_module=""):
        """An interpreter with its standard library. Returns its site-packages."""
        name = "python" + version.rpartition(".")[0]
        self.write(f"{prefix}/bin/{name}")
        self.link(f"{prefix}/bin/python3", name)
        self.write(f"{prefix}/{lib}/{name}/os.py")
        self.write(f"{prefix}/{lib}/{name}/site.py", site_module)
        self.write(f"{prefix}/include/{name}/Python.h")
        self.write(f"{prefix}/include/{name}/patchlevel.h", f'#define PY_VERSION "{version}"\n')
        self.at(f"{prefix}/{lib}/{name}/site-packages").mkdir()
        return f"{prefix}/{lib}/{name}/site-packages"

    def venv(self, prefix="/venv", base="/usr/local", more=""):
        if not self.at(f"{base}/bin/python3.11").exists():
            self.python(base)
        self.link(f"{prefix}/bin/python", f"{base}/bin/python3")
        self.link(f"{prefix}/bin/python3", "python")
        self.write(f"{prefix}/pyvenv.cfg", f"home = {base}/bin\ninclude-system-site-packages = false\n{more}")
        self.at(f"{prefix}/lib/python3.11/site-packages").mkdir(parents=True)
        return f"{prefix}/lib/python3.11/site-packages"

    def install(self, name, version, files=None, *, site=SITE, requires=(), installer="pip", tag="py3-none-any"):
        """As pip would, but with no uninstall first. Returns the .dist-info."""
        files = {f"{name.replace('-', '_')}/__init__.py": ""} if files is None else files
        record = f"{site}/{name.replace('-', '_')}-{version}.dist-info"
        lines = []
        for path, content in files.items():
            self.write(f"{site}/{path}", content)
            data = self.at(f"{site}/{path}").read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            lines.append(f"{path},sha256={digest},{len(data)}\r\n")
        fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        self.write(f"{record}/METADATA", "\n".join(["Metadata-Version: 2.1", *fields, "", "Version: 0 is prose"]))
        self.write(f"{record}/RECORD", "".join(lines))
        self.write(f"{record}/INSTALLER", f"{installer}\n")
        self.write(f"{record}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        return record

    def torch(self, version="2.6.0+cu124", cuda="12.4", files=None, **options):
        return self.install(
            "torch", version.partition("+")[0], {**torch_files(version, cuda), **(files or {})}, **options
        )

    def conda(self, prefix, name, version, build="0", channel="https://conda.anaconda.org/pytorch/linux-64", files=()):
        listed = ", ".join(f'"{file}"' for file in files)
        record = f'{{"build": "{build}", "channel": "{channel}", "files": [{listed}]}}'
        self.write(f"{prefix}/conda-meta/{name}-{version}-{build}.json", record)

    def collect(self, python="/venv", cwd=None, **variables):
        return collect_software(FileSystem(str(self.root)), variables, python, cwd)


def torch_files(version, cuda):
    stated = f"__version__ = {version!r}\ndebug = False\ncuda: Optional[str] = {cuda!r}\nhip = None\n"
    return {"torch/__init__.py": "raise SystemExit('never run')", "torch/version.py": stated}


def judge(environment, gpu="A100", driver="580.95.05", **options):
    """The report, from the snapshot as it would be saved and read again."""
    return api.check(read(**encode(environment)), gpus=[gpu], driver=driver, **options)
