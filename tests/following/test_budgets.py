"""An install's code is untrusted: whatever it holds, following it ends, runs none of it, and claims nothing false."""

import pytest

from envaudit.job.imports import state
from tests.following.support import Venv
from tests.support import run

APP = "app/__init__.py"
COSTLY = {
    "endless loop": "while True:\n    pass",
    "endless recursion": "def f():\n    return f() + f()\nf()",
    "doubling text": "x = 'a'\nfor _ in range(200):\n    x = x + x",
    "doubling list": "x = [1]\nfor _ in range(200):\n    x.extend(x)",
    "doubling tuple": "x = ()\nfor _ in range(200):\n    x = (x, x)\ny = {x: 1}\nx == x\nf'{x}'",
    "squaring": "x = 3\nfor _ in range(200):\n    x = x * x",
    "power": "x = 9 ** 9 ** 9\ny = 1 << 10 ** 12",
    "repetition": "x = 'a' * 10000000000000\ny = 10000000000000 * [0]",
    "width": "x = '%9999999999999d' % 1\ny = '{:9999999999999}'.format(1)\nz = 'a'.ljust(9999999999999)",
    "replacement": "x = 'aa'\nfor _ in range(200):\n    x = x.replace('a', x)",
    "range": "x = list(range(100000000000000))\ny = sorted(range(100000000000000))",
    "backtracking": "import re\nfor _ in range(50):\n    re.match('(a|aa)+$', '" + "a" * 200 + "!')",
    "annotations unknown": "import os\nclass A:\n    if os.getpid():\n        __annotations__ = {}\n    x: int = 1",
    "path parents": "from pathlib import Path\np = Path('/' + '/'.join(['a' for i in range(40000)]))\nx = p.parents",
    "list in itself": "x = []\nx.append(x)\nx == x\nstr(x)\n1 in x",
    "attribute of a format": "raise ValueError('{0.__class__.__mro__}'.format(1))",
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_costly_statement_is_skipped_and_the_rest_followed(case, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "PATTERN_SECONDS", 0.05)
    imports = Venv(tmp_path, {APP: COSTLY[case] + "\nfrom dep import new"}).follow()
    assert [each.error for each in imports.failures] == ["ImportError: cannot import name 'new' from 'dep'"]


def test_nothing_is_run(tmp_path):
    mark = tmp_path / "ran"
    code = f"import os, pathlib\nopen('{mark}', 'w')\nos.mkdir('{mark}')\npathlib.Path('{mark}').touch()"
    Venv(tmp_path, {APP: code}, code + "\nimport app").follow()
    assert not mark.exists()


UNFINISHED = {
    "steps": ({APP: "for a in range(9999):\n    for b in range(9999):\n        pass"}, "steps"),
    "depth": ({APP: "import app.m0", **{f"app/m{n}.py": f"import app.m{n + 1}" for n in range(200)}}, "nested"),
    "syntax": ({APP: "lazy future import syntax of ?"}, "invalid syntax"),
    "size": ({APP: "x = 1\n" * 200_000}, "1 MB"),
    "bytes": ({APP: "# coding: no-such\n"}, "not Python"),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_what_cannot_be_followed_is_named_and_the_verdict_is_unknown(case, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MAX_STEPS", 10_000)
    files, reason = UNFINISHED[case]
    install = Venv(tmp_path, files)
    done = run("check", "--python", install.home, "--code", install.script)
    assert done.returncode == 3 and reason in " ".join(done.stdout.split()), done.stdout + done.stderr
