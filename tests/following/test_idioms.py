"""Ways in which real jobs and packages are written, which work in Python and must get no error."""

import sys

import pytest

from envaudit import api
from envaudit.audit import audit
from tests.following.support import Venv

WORKING = {
    "exit under an option": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nimport sys\nif not args.x:\n    print('done')\n    sys.exit(0)\nimport wandb",
    ),
    "exit under an option in main": (
        {},
        "import sys\ndef main():\n    if len(sys.argv) < 2:\n        sys.exit(0)\n    from dep import new\nif __name__ == '__main__':\n    main()\n",
    ),
    "raise SystemExit under option": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nif not args.x:\n    raise SystemExit(0)\nfrom dep import new",
    ),
    "re-exec": (
        {},
        "import os, sys\nif 'INNER' not in os.environ:\n    os.execv(sys.executable, [sys.executable, '-c', 'pass'])\nfrom dep import new",
    ),
    "variable set via helper with getenv": (
        {
            "app/__init__.py": "import os\nif os.getenv('APP_X') != '1':\n    from dep import new",
            "depenv.py": "import os\ndef load_dotenv():\n    for line in open(os.path.dirname(__import__('sys').argv[0]) + '/.env'):\n        k, v = line.strip().split('=')\n        os.environ[k] = v",
            "job/.env": "APP_X=1",
        },
        "from depenv import load_dotenv\nload_dotenv()\nimport app",
    ),
    "variable by library update": (
        {
            "app/__init__.py": "import os\nos.environ.update({'APP_X': '1'})\nif os.getenv('APP_X') != '1':\n    from dep import new"
        },
        "import app",
    ),
    "variable in unknown branch": (
        {
            "app/__init__.py": "import os\nif os.getpid():\n    os.environ['APP_X'] = '1'\nif os.getenv('APP_X') != '1':\n    from dep import new"
        },
        "import app",
    ),
    "variable from json": (
        {
            "app/__init__.py": "import os\nif os.getenv('APP_X') != '1':\n    from dep import new",
            "job/c.json": '{"APP_X": "1"}',
        },
        "import os, json\nos.environ.update(json.load(open(os.path.dirname(__file__) + '/c.json')))\nimport app",
    ),
    "lowercase variable": (
        {"app/__init__.py": "import os\nif os.getenv('app_x') != '1':\n    from dep import new"},
        "import os\nos.environ.update(app_x='1')\nimport app",
    ),
    "site.addsitedir": (
        {"job/lib/wandb.py": ""},
        "import os, site\nsite.addsitedir(os.path.dirname(__file__) + '/lib')\nimport wandb",
    ),
    "from sys import path": (
        {"job/lib/wandb.py": ""},
        "import os\nfrom sys import path\npath.append(os.path.join(os.path.split(__file__)[0], 'lib'))\nimport wandb",
    ),
    "rootutils": (
        {
            "deproot.py": "import sys, os\ndef setup_root(f, pythonpath):\n    sys.path.insert(0, os.path.dirname(f) + '/lib')",
            "job/lib/timm/__init__.py": "",
        },
        "import deproot\ndeproot.setup_root(__file__, pythonpath=True)\nimport timm",
    ),
    "helper in unknown branch patches": (
        {"app/__init__.py": "from dep import new", "job/compat.py": "import dep\ndep.new = 1"},
        "import os\nif os.getpid():\n    import compat\nimport app",
    ),
    "patch __dict__": (
        {"app/__init__.py": "from dep import new"},
        "import dep as d\nd.__dict__.update(new=1)\nimport app",
    ),
    "patch dict setdefault": (
        {"app/__init__.py": "from dep import new"},
        "import dep\ndep.__dict__.setdefault('new', 1)\nimport app",
    ),
    "mock.patch": (
        {"app/__init__.py": "from dep import new"},
        "from unittest import mock\nmock.patch('dep.new', 1, create=True).start()\nimport app",
    ),
    "patch.dict modules": (
        {"app/__init__.py": "import flash_attn"},
        "import sys\nfrom unittest import mock\nmock.patch.dict(sys.modules, {'flash_attn': mock.MagicMock()}).start()\nimport app",
    ),
    "patch metadata.version": (
        {
            "app/__init__.py": "import importlib.metadata\nif importlib.metadata.version('dep') == '2.0':\n    raise ImportError('dep version 1 needed')"
        },
        "import importlib.metadata\nimportlib.metadata.version = lambda n: '1.0'\nimport app",
    ),
    "patch find_spec": (
        {"app/__init__.py": "import importlib.util\nif importlib.util.find_spec('dep'):\n    from dep import new"},
        "import importlib.util\nimportlib.util.find_spec = lambda n: None\nimport app",
    ),
    "stub check module in branch": (
        {"app/__init__.py": "import app.check", "app/check.py": "raise ImportError('bad version')"},
        "import sys, types, os\nif os.getpid():\n    sys.modules['app.check'] = types.ModuleType('x')\nimport app",
    ),
    "stub if not in modules": (
        {"app/__init__.py": "import dep.bad", "dep/bad.py": "import elsewhere"},
        "import sys, types\nif 'dep.bad' not in sys.modules:\n    sys.modules['dep.bad'] = types.ModuleType('x')\nimport app",
    ),
    "stub setdefault": (
        {"app/__init__.py": "from dep import new"},
        "import sys\nfrom unittest.mock import MagicMock\nsys.modules.setdefault('dep', MagicMock())\nimport app",
    ),
    "contextmanager decorator": (
        {},
        "import contextlib\n@contextlib.contextmanager\ndef optional():\n    try:\n        yield\n    except ImportError:\n        pass\n@optional()\ndef log():\n    import wandb\nlog()",
    ),
    "rank decorator unknown": (
        {
            "depdist.py": "import os\ndef on_main(f):\n    if os.getpid() == 0:\n        return f\n    return lambda *a: None"
        },
        "from depdist import on_main\n@on_main\ndef log():\n    import wandb\nlog()",
    ),
    "remote decorator": (
        {
            "depmodal.py": "import threading\nclass App(threading.Thread):\n    def function(self, **k):\n        return lambda f: (lambda: None)"
        },
        "import depmodal\napp = depmodal.App()\n@app.function(gpu='a100')\ndef train():\n    import deepspeed\ntrain()",
    ),
    "config class vars override": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    x = True\nfor k, v in vars(args).items():\n    setattr(C, k, v)\nif C.x:\n    import wandb",
    ),
    "config instance override": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    x = True\nc = C()\nc.__dict__.update(vars(args))\nif c.x:\n    import wandb",
    ),
    "config module override": (
        {"job/config.py": "x = True"},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nimport config\nfor k, v in vars(args).items():\n    setattr(config, k, v)\nif config.x:\n    import wandb",
    ),
    "nanogpt configurator": (
        {"job/configurator.py": "globals()['wandb_log'] = False"},
        "import os\nwandb_log = True\nexec(open(os.path.dirname(__file__) + '/configurator.py').read())\nif wandb_log:\n    import wandb",
    ),
    "globals update": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nx = True\nglobals().update(vars(args))\nif x:\n    import wandb",
    ),
    "star from unknown": (
        {
            "app/__init__.py": "import os\nfast = True\nfrom os import *\nif os.getpid():\n    from .local import *\nif fast:\n    from dep import new",
            "app/local.py": "fast = False",
        },
        "import app",
    ),
    "namespace= class": (
        {},
        "import argparse\nclass C:\n    x = True\np = argparse.ArgumentParser()\np.add_argument('--no', dest='x', action='store_false')\np.parse_args(['--no'], namespace=C)\nif C.x:\n    import wandb",
    ),
    "function in skipped branch changes attr": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    x = True\ndef debug():\n    C.x = False\nif not args.x:\n    debug()\nif C.x:\n    import wandb",
    ),
    "function unsure mid-way": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    x = True\ndef setup():\n    if args.x:\n        return\n    C.x = False\nsetup()\nif C.x:\n    import wandb",
    ),
    "click default": (
        {
            "depclick.py": "import threading\nclass command(threading.Thread):\n    def __init__(self, f):\n        self.f = f\n    def __call__(self):\n        self.f(log=False)"
        },
        "import depclick\n@depclick.command\ndef main(log=True):\n    if log:\n        import wandb\nmain()",
    ),
    "own sibling shadowing stdlib": (
        {"job/statistics.py": "def summarize(): pass"},
        "from statistics import summarize",
    ),
    "own trace.py": ({"job/trace.py": "def setup(): pass"}, "import trace\ntrace.setup()"),
    "stdlib private probe": (
        {"app/__init__.py": "try:\n    import _winapi\nexcept ImportError:\n    pass\nelse:\n    from dep import new"},
        "import app",
    ),
    "winreg probe": (
        {
            "app/__init__.py": "try:\n    import msvcrt\n    WIN = True\nexcept ImportError:\n    WIN = False\nif WIN:\n    import win32api"
        },
        "import app",
    ),
    "winreg probe 2": (
        {"app/__init__.py": "try:\n    import winreg\nexcept ImportError:\n    pass\nelse:\n    import win32api"},
        "import app",
    ),
    "find_spec winreg": (
        {"app/__init__.py": "import importlib.util\nif importlib.util.find_spec('msvcrt'):\n    import win32api"},
        "import app",
    ),
    "class decorator export": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "from .a import *",
            "dep/a.py": "from .u import export\n__all__ = []\n@export\ndef new():\n    pass",
            "dep/u.py": "import sys\ndef export(f):\n    sys.modules[f.__module__].__all__.append(f.__name__)\n    return f",
        },
        "import app",
    ),
    "timm register_model": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "from .a import *",
            "dep/a.py": "from .u import register\n__all__ = ['A']\nA = 1\n@register\ndef new():\n    pass",
            "dep/u.py": "import sys\ndef register(fn):\n    mod = sys.modules[fn.__module__]\n    if hasattr(mod, '__all__'):\n        mod.__all__.append(fn.__name__)\n    return fn",
        },
        "import app",
    ),
    "frame globals": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "from .u import alias\nalias('new')",
            "dep/u.py": "import sys\ndef alias(n):\n    sys._getframe(1).f_globals[n] = 1",
        },
        "import app",
    ),
    "helper setattr by name": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "from .u import fill\nfill(__name__)",
            "dep/u.py": "import sys, os\ndef fill(name):\n    for n in sorted(['new'], key=len):\n        setattr(sys.modules[name], n, 1)",
        },
        "import app",
    ),
    "global_enum": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "import enum\n@enum.global_enum\nclass E(enum.IntEnum):\n    new = 1",
        },
        "import app",
    ),
    "apipkg": (
        {
            "app/__init__.py": "from dep import new",
            "dep/__init__.py": "import depapi\ndepapi.initpkg(__name__, {'new': 1})",
            "depapi.py": "import sys, types, os\ndef initpkg(name, d):\n    if not os.getpid():\n        return\n    m = types.ModuleType(name)\n    for k in d: setattr(m, k, d[k])\n    sys.modules[name] = m",
        },
        "import app",
    ),
    "mangled name": ({"app/__init__.py": "import dep\nclass A:\n    __x = 1\n    y = _A__x"}, "import app"),
    "walrus in comprehension": ({"app/__init__.py": "[y := i for i in [1]]\nz = y"}, "import app"),
    "match": (
        {
            "app/__init__.py": "match {'a': 1}:\n    case {'b': 1, **rest}:\n        pass\n    case {**rest}:\n        pass\nx = rest"
        },
        "import app",
    ),
    "__builtins__": (
        {"app/__init__.py": "x: int = 1\ny = __annotations__\nz = __builtins__, __loader__, __cached__"},
        "import app",
    ),
    "environ KeyError": (
        {},
        "import os\ntry:\n    key = os.environ['WANDB_API_KEY']\nexcept KeyError:\n    key = None\nelse:\n    import wandb",
    ),
    "environ KeyError flag": (
        {},
        "import os\ntry:\n    rank = os.environ['SLURM_PROCID']\n    slurm = True\nexcept KeyError:\n    slurm = False\nif slurm:\n    import submitit, wandb",
    ),
    "environ KeyError in body": (
        {
            "app/__init__.py": "import os\ntry:\n    os.environ['APP_X']\n    from dep import new\nexcept KeyError:\n    pass"
        },
        "import app",
    ),
    "argparse attr": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\ntry:\n    args.project\n    import wandb\nexcept AttributeError:\n    pass",
    ),
    "handler reraises on text": (
        {
            "app/__init__.py": "try:\n    from dep import new\nexcept ImportError as e:\n    if 'site-packages' not in str(e) and '__init__.py' not in str(e):\n        raise"
        },
        "import app",
    ),
    "generator one line": ({"app/__init__.py": "def f(): from dep import new; yield\nf()"}, "import app"),
    "generator paren": ({"app/__init__.py": "def f():\n    from dep import new\n    x = (yield)\nf()"}, "import app"),
    "generator tabs": ({"app/__init__.py": "def f():\n\tfrom dep import new\n\tyield 1\nf()"}, "import app"),
    "lazy map": (
        {"app/__init__.py": "import importlib\nmods = map(importlib.import_module, ['elsewhere'])"},
        "import app",
    ),
    "namespace shared with job": ({"depns/a.py": "x=1", "job/depns/b.py": "y=1"}, "import depns.a\nimport depns.b"),
    "namespace shared with job 2": ({"depns/a.py": "x=1", "job/depns/b.py": "y=1"}, "from depns.b import y"),
    "path append of job": (
        {"job/plugins/extra.py": ""},
        "import dep, os\ndep.__path__.append(os.path.dirname(__file__) + '/plugins')\nimport dep.extra",
    ),
    "alias sys insert": (
        {"job/third/dep/__init__.py": "new = 1"},
        "import sys as _s, os\n_s.path.insert(0, os.path.split(__file__)[0] + '/third')\nfrom dep import new",
    ),
    "lib inserts vendored first": (
        {
            "app/__init__.py": "import sys, os\nsys.path.insert(0, os.path.dirname(__file__) + '/vendor')\nfrom dep import new",
            "app/vendor/dep/__init__.py": "new = 1",
        },
        "import app",
    ),
    "sitecustomize patch": (
        {"app/__init__.py": "from dep import new", "sitecustomize.py": "import dep\ndep.new = 1"},
        "import app",
    ),
    "pth patch": (
        {"app/__init__.py": "from dep import new", "fix.pth": "import depfix", "depfix.py": "import dep\ndep.new = 1"},
        "import app",
    ),
    "pth sets env": (
        {
            "app/__init__.py": "import os\nif not os.getenv('APP_X'):\n    from dep import new",
            "fix.pth": "import os; os.environ['APP_X']='1'",
        },
        "import app",
    ),
    "dataclass hash": (
        {
            "app/__init__.py": "from dataclasses import dataclass\n@dataclass\nclass A:\n    x: int = 1\nA.__hash__ = lambda s: 1\n@dataclass\nclass B:\n    a: A = A()"
        },
        "import app",
    ),
    "dataclass InitVar": (
        {
            "app/__init__.py": "from dataclasses import dataclass, InitVar\n@dataclass\nclass A:\n    x: int = 1\n@dataclass\nclass B:\n    a: InitVar[A] = A()"
        },
        "import app",
    ),
    "mock via stub finder": (
        {"app/__init__.py": "import flash_attn"},
        "import sys, types, importlib.machinery as m\nclass F:\n    def find_spec(s, n, p, t=None):\n        if n.startswith('flash'): return m.ModuleSpec(n, s)\n    def create_module(s, sp): return None\n    def exec_module(s, m): pass\nsys.meta_path.append(F())\nimport app",
    ),
    "mock.patch.object": (
        {
            "app/__init__.py": "",
            "app/u.py": "_has = True\ndef has():\n    return _has",
            "app/m.py": "from .u import has\nif has():\n    from dep import new",
        },
        "import app.u\nfrom unittest import mock\nmock.patch.object(app.u, '_has', False).start()\nimport app.m",
    ),
    "exit in a function under an option": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\ndef evaluate():\n    raise SystemExit\nif not args.x:\n    evaluate()\nimport wandb",
    ),
    "module dict flag in other module": (
        {"job/config.py": "CFG = {'wandb': True}"},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nimport config\nif not args.x:\n    config.CFG['wandb'] = False\nif config.CFG['wandb']:\n    import wandb",
    ),
    "instance dict flag": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    d = {'wandb': True}\nif not args.x:\n    C.d.update(wandb=False)\nif C.d['wandb']:\n    import wandb",
    ),
    "loaded builtins": ({"app/__init__.py": "import builtins\nx = getattr(__builtins__, 'x', None)"}, "import app"),
    "__cached__": ({"app/__init__.py": "x = __cached__"}, "import app"),
    "locals update class": ({"app/__init__.py": "class A:\n    locals().update(a=1)\n    b = a"}, "import app"),
    "retry decorator": (
        {},
        "import functools\ndef optional(f):\n    @functools.wraps(f)\n    def g(*a):\n        try:\n            return f(*a)\n        except ImportError:\n            pass\n    return g\n@optional\ndef log():\n    import wandb\nlog()",
    ),
    "global flag in function": (
        {},
        "USE = True\ndef off():\n    global USE\n    USE = False\noff()\nif USE:\n    import wandb",
    ),
    "config class override": (
        {},
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--x', action='store_true')\nargs = p.parse_args()\nclass C:\n    wandb = True\nfor k, v in {'wandb': args.x}.items():\n    setattr(C, k, v)\nif C.wandb:\n    import wandb",
    ),
    "try except with unknown handler exit0": (
        {},
        "import sys\ntry:\n    import wandb\nexcept ImportError:\n    print('skip')\n    sys.exit()",
    ),
    "generator in skipped class": ({}, "class L:\n    def __iter__(self):\n        import wandb\n        yield\nL()"),
    "editable finder single module": (
        {
            "__editable__.e.pth": "import __editable___e_finder; __editable___e_finder.install()",
            "__editable___e_finder.py": "import sys\nMAPPING = {'timm': '/x'}\ndef install():\n    sys.modules['timm']=sys",
        },
        "import timm",
    ),
    "decorated, never called": (
        {"depcli.py": "def cmd(f): return f"},
        "import depcli\n@depcli.cmd\ndef log():\n    import wandb",
    ),
    "method never called": ({}, "class A:\n    def log(self):\n        import wandb\nA()"),
    "exit when absent": (
        {},
        "import importlib.util,sys\nif importlib.util.find_spec('wandb') is None:\n    sys.exit(0)\nimport wandb",
    ),
}
if sys.version_info < (3, 11):
    del WORKING["global_enum"]


@pytest.fixture(scope="module")
def knowledge():
    return api.load_knowledge()


@pytest.mark.slow
@pytest.mark.parametrize("case", WORKING)
def test_no_error(case, tmp_path, knowledge):
    install = Venv(tmp_path, *WORKING[case])
    done = install.really()
    assert done.returncode == 0, done.stderr
    job = api.read_job(code=[install.script], knowledge=knowledge)
    environment = api.collect(install.home, job=job)
    findings = audit(environment, knowledge, job.workload).findings
    assert not [each for each in findings if each.rule.startswith("package/") and each.severity == "error"]
    assert not environment.imports.unfinished
