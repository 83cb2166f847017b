"""The maintainers' refresh, against a small index of our own on loopback."""

import base64
import datetime
import http.server
import io
import json
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from types import SimpleNamespace

import pytest

from tests.support import REPOSITORY
from tests.test_solve_running import wheel as installable_wheel
from tools.refresh_matrices import import_names, releases
from tools.refresh_matrices.index import IndexFault
from tools.refresh_matrices.torch import least_gccs


def wheel(name, version, requires, built):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nRequires-Dist: {requires}\n")
        archive.writestr(f"{name}/version.py", f"__version__ = '{version}+{built}'\n")
    return f"{name}-{version}-cp312-cp312-manylinux_2_28_x86_64.whl", data.getvalue()


WHEELS = dict(
    [
        wheel("torchvision", "0.21.0", "torch (==2.6.0)", "cu124"),
        wheel("torchvision", "0.77.0", "torch>=2.16.0", "cu134"),
        wheel("torchvision", "0.78.0rc1", "torch==2.17.0", "cu134"),
    ]
)


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, kind = 200, "application/vnd.pypi.simple.v1+json"
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"user:secret").decode():
            status, body = 401, b""
        elif self.path == "/simple/torchvision/":
            files = [{"filename": name, "url": f"/{name}", "size": len(data)} for name, data in WHEELS.items()]
            body = json.dumps({"files": files}).encode()
        elif self.path[1:] in WHEELS:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            status, kind, body = 206, "application/zip", WHEELS[self.path[1:]][first : last + 1]
        else:
            kind, body = "text/html", b"<html></html>"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def refresh(tmp_path):
    shutil.copytree(REPOSITORY / "matrices", tmp_path, dirs_exist_ok=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://user:secret@127.0.0.1:{server.server_port}/simple"
        command = [sys.executable, "-m", "tools.refresh_matrices", "--index-url", url, "--matrices", tmp_path]
        yield lambda *more: subprocess.run([*command, *more], capture_output=True, text=True, cwd=REPOSITORY)
        server.shutdown()


def test_a_new_release_is_shown_as_a_diff_and_written_only_on_request(refresh, tmp_path):
    before = (tmp_path / "companions.csv").read_text()
    row = "torchvision,0.77.0,>=2.16.0,13.4,,PyPI torchvision 0.77.0"
    shown = refresh("--only", "torchvision")
    assert (shown.returncode, shown.stdout.splitlines()[3:]) == (1, [f"+{row}"])
    assert (tmp_path / "companions.csv").read_text() == before

    assert refresh("--only", "torchvision", "--write").returncode == 0
    assert f"{row}\ntorchaudio," in (tmp_path / "companions.csv").read_text()
    assert refresh("--only", "torchvision").returncode == 0


def test_an_index_that_cannot_serve_is_named_without_its_password(refresh):
    done = refresh("--only", "vllm")
    assert done.returncode == 2
    assert "does not answer in JSON" in done.stderr
    assert "secret" not in done.stderr


def torch_with(guard, flags, inductor="", included="c10/util/Other.h"):
    files = {
        "torch/include/ATen/ATen.h": guard,
        "torch/utils/cpp_extension.py": flags,
        "torch/_inductor/cpp_builder.py": inductor,
        "torch/_inductor/codegen/cpp_prefix.h": "#include <c10/util/Half.h>",
        "torch/include/c10/util/Half.h": f"#include <c10/util/Half.h>\n#include <{included}>",
    }
    return SimpleNamespace(text=lambda name: files.get(name, ""))


@pytest.mark.parametrize(
    ("torch", "least"),
    [
        (torch_with("", "-std=c++11"), ("4", "")),
        (torch_with("__GNUC__ < 9 __cplusplus < 201703L", "-std=c++17 -sycl-std=c++20", "-std=c++17"), ("9", "5")),
        (torch_with("__GNUC__ < 9", "-std=c++17", "-std=c++17", "c10/util/C++17.h"), ("9", "9")),
        (torch_with("__cplusplus < 201703L", "-std=c++20", 'std_num: str = "c++20"'), ("10", "10")),
        (torch_with("__cplusplus < 202002L", "-std=c++20", 'std_num: str = "c++20"'), ("11", "10")),
    ],
)
def test_the_least_gcc_follows_from_the_flag_and_the_headers(torch, least):
    assert least_gccs(torch) == least


def test_a_standard_that_is_not_known_is_not_guessed():
    with pytest.raises(IndexFault, match="add the first gcc"):
        least_gccs(torch_with("", "-std=c++29"))


def test_releases_are_resolved_by_quarter_and_then_by_month():
    days = releases.days("2022-06", datetime.date(2023, 2, 15))
    assert days == ["2022-07-01", "2022-10-01", "2023-01-01", "2023-02-01", "2023-02-15"]


@pytest.mark.slow
def test_releases_get_their_dates_from_a_lock_and_their_requirements_from_pip(tmp_path):
    asked = ["Some_Hub (>=1,<2)", "pytest; extra == 'test'", "torch>=2.2; extra == 'torch'"]
    uploaded, lock = datetime.datetime(2024, 3, 1), []
    for version in ("1.10", "1.9"):
        installable_wheel(tmp_path, "models", version, {}, asked)
        url = (tmp_path / f"models-{version}-py3-none-any.whl").as_uri()
        lock.append({"name": "models", "version": version, "wheels": [{"url": url, "upload-time": uploaded}]})
    rows, unread, table = {}, {}, tmp_path / "releases.csv"
    releases.note(lock, rows, unread)
    rows = releases.with_requirements(rows, unread, tmp_path)
    releases.write(rows, table)
    assert table.read_text().splitlines()[1:] == [
        """models,1.9,2024-03-01,,,"some-hub<2,>=1 | torch>=2.2; extra == 'torch'",PyPI""",
        "models,1.10,2024-03-01,,,^,PyPI",
    ]
    assert releases.read(table) == rows


@pytest.mark.parametrize(
    ("tags", "last"), [(["cp39-cp39", "cp312-cp312", "pp310-pypy310_pp73"], "3.12"), (["cp39-abi3"], "")]
)
def test_the_last_python_that_has_a_wheel(tags, last):
    assert releases.last_python(f"https://files/a-1-{tag}-manylinux2014_x86_64.whl" for tag in tags) == last


def test_import_names_are_read_from_records(tmp_path):
    files = ["yaml/__init__.py", "_yaml/__init__.py", "tests/__init__.py", "google/shared/a.py", "one.py"]
    (record := tmp_path / "PyYAML-6.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: PyYAML\nVersion: 6.0\n")
    (record / "RECORD").write_text("".join(f"{name},,\n" for name in files))
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    rows = import_names.refreshed([], [tmp_path])
    assert [(row["module"], row["distributions"]) for row in rows] == [("one", "pyyaml"), ("yaml", "pyyaml")]
