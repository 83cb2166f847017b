import gzip
import io
import json

import pytest

from envaudit import encoding
from envaudit.fleet import stream

DOCUMENTS = [{"schema_version": 1, "environment": {"gpus": [{"name": f"é{n}"}, {}], "n": None}} for n in range(5)]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in DOCUMENTS)
PRETTY = "".join(json.dumps(each, indent=2) + "\n" for each in DOCUMENTS)


@pytest.fixture(autouse=True, params=[1, 7, 1 << 20])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK", request.param)
    monkeypatch.setattr(encoding, "PIECE_BYTES", request.param)


def read(data):
    items = list(stream.read_items(io.BufferedReader(io.BytesIO(data.encode() if isinstance(data, str) else data))))
    return [item.value for item in items if not item.problem], [item for item in items if item.problem]


@pytest.mark.parametrize(
    "data",
    [
        LINES,
        PRETTY,
        LINES.replace("\n", ""),
        LINES.replace("\n", "\r\n\r\n"),
        "".join(json.dumps(each, indent=0) for each in DOCUMENTS),
        json.dumps(DOCUMENTS),
        json.dumps(DOCUMENTS, indent=2),
        LINES.encode("utf-8-sig"),
        PRETTY.encode("utf-16"),
        gzip.compress(LINES.encode(), mtime=0),
        b"".join(gzip.compress(line.encode(), mtime=0) for line in LINES.splitlines()),
    ],
    ids=range(11),
)
def test_every_way_of_storing_reports_reads_alike(data):
    assert read(data) == (DOCUMENTS, [])


@pytest.mark.parametrize("text", [LINES, PRETTY], ids=["lines", "pretty"])
@pytest.mark.parametrize("joint", ["", "\n"])
def test_a_report_cut_anywhere_costs_only_itself(text, joint):
    for length in range(1, text.index("}\n{")):
        documents, problems = read(text + text[:length] + joint + text)
        assert documents == DOCUMENTS * 2
        assert [each.line for each in problems] == [text.count("\n") + 1]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("", "it is empty"),
        (" \n", "it is empty"),
        ("[]", "it is empty"),
        ("ssh: connect to host\ngpu7: no route\n", "it is not a JSON object"),
        ("[1, 2, 3]", "it is not a JSON object"),
        (b"\x89PNG\r\n\x1a\n\0\0", "it is not a JSON object"),
        ('{"schema_version": 1, "envir', "it is cut short"),
        ('{"a":' + "[" * 100_000, "nests too deeply"),
        (b"\x1f\x8bnot gzip at all", "cannot be read"),
    ],
    ids=range(9),
)
def test_what_is_no_report_is_one_problem(data, reason):
    documents, (problem,) = read(data)
    assert not documents
    assert reason in problem.problem


def test_a_list_cut_between_reports_is_noticed():
    documents, (problem,) = read(json.dumps(DOCUMENTS)[:-1])
    assert (documents, problem.problem) == (DOCUMENTS, "it is cut short")


def test_a_cut_gzip_stream_gives_what_it_holds():
    documents, (problem,) = read(gzip.compress(LINES.encode(), compresslevel=0)[:-30])
    assert (documents, problem.problem) == (DOCUMENTS[:4], "its gzip stream is cut short")


def test_an_endless_line_is_not_kept(monkeypatch):
    monkeypatch.setattr(stream, "MAX_REPORT_SIZE", 1000)
    monkeypatch.setattr(stream, "CHUNK", 100)
    documents, (problem,) = read('{"a": "' + "x" * 50_000 + "\n" + LINES)
    assert documents == DOCUMENTS
    assert "at most" in problem.problem
