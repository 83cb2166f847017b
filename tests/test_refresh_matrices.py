"""The maintainers' refresh, against a small index of our own on loopback."""

import base64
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
