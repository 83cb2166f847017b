"""However a file was saved, it gives the same result, or a message that says what to do."""

import codecs
import gzip

import pytest

from envaudit import encoding
from envaudit.encoding import decode_text
from envaudit.model.errors import InputError
from envaudit.text import read_inputs, read_text
from envaudit.text.logs import read_log
from tests.support import run_json
from tests.text.samples import NAMES, facts, sample, text_of

MARKED = {
    "utf-8": lambda text: text.encode(),
    "utf-8-sig": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
SENTENCES = [
    ("cp1251", "Вот моё окружение:"),
    ("cp866", "Вот моё окружение."),
    ("cp1252", "Équipe de Zoé :"),
    ("cp1252", "Here’s my setup"),
    ("gbk", "运行 pip list 的结果："),
    ("cp932", "環境は次の表。"),
]
ENDS_IN_A_BACKSLASH = [("cp932", "環境は次の表"), ("big5", "安裝成功")]


@pytest.mark.parametrize("save", MARKED.values(), ids=MARKED)
def test_unicode_is_read_exactly(save):
    assert decode_text(save("Видеокарта 显卡 🚀\r\n")) == "Видеокарта 显卡 🚀\r\n"
    assert decode_text(save("")) == ""


def test_russian_is_never_taken_for_chinese():
    assert decode_text("torch # модель".encode("cp1251")) == "torch # " + "\ufffd" * 6


@pytest.mark.parametrize("name", ["requirements.txt", "pip-freeze.txt", "pip-list.txt", "environment.yml", "smi.csv"])
@pytest.mark.parametrize(("code_page", "sentence"), SENTENCES)
def test_prose_in_a_code_page_changes_nothing(name, code_page, sentence):
    text = f"# {sentence}\n{text_of(name)}{sentence}\n"
    assert facts(read_text(decode_text(text.encode(code_page)), name)) == facts(read_text(text, name))


@pytest.mark.parametrize("name", NAMES)
def test_windows_saves_change_nothing(name):
    for saved_as in ("utf-8-sig", "utf-16", "cp1252"):
        assert read_text(decode_text(text_of(name).encode(saved_as)), name) == sample(name), saved_as


@pytest.mark.parametrize("layout", ["{}\n{}\n", "dependencies:\n  - {}\n  - {}\n"])
@pytest.mark.parametrize(("code_page", "comment"), SENTENCES + ENDS_IN_A_BACKSLASH)
def test_a_comment_in_a_code_page_loses_no_requirement(layout, code_page, comment):
    text = layout.format(f"numpy==1.26.4  # {comment}", "torchvision==0.21.0")
    environment = read_text(decode_text(text.encode(code_page)), "input")
    assert (environment.packages, environment.unread) == ({"numpy": "1.26.4", "torchvision": "0.21.0"}, {})


@pytest.mark.parametrize("line", [b"torchvision\xa0==0.21.0", b"torchvision==0.2\xff.0", b"torch\xe9vision"])
def test_an_undecodable_byte_in_a_requirement_leaves_it_unread(line):
    assert list(read_text(decode_text(b"torch==2.8.0\n" + line), "input").unread) == ["input:2"]


@pytest.mark.parametrize("save", MARKED.values(), ids=MARKED)
def test_an_include_has_its_own_encoding(tmp_path, save):
    (tmp_path / "r.txt").write_bytes("-r base.txt\r\n".encode("utf-16"))
    (tmp_path / "base.txt").write_bytes(save("# модель\r\ntorch==2.8.0\r\n"))
    environment = read_inputs([str(tmp_path / "r.txt")])
    assert (environment.torch.version, environment.unread) == ("2.8.0", {})


@pytest.mark.parametrize(
    "data",
    [bytes(100), gzip.compress(b"torch", mtime=0), *("torch==2.8.0".encode(each) for each in ("utf-16-le", "utf-32"))],
    ids=["zeros", "gzip", "utf-16 with no mark", "utf-32"],
)
def test_what_is_not_text_is_named(tmp_path, data):
    (tmp_path / "base.txt").write_bytes(data)
    with pytest.raises(InputError, match=r"base\.txt is not text.*save it as UTF-8"):
        read_inputs([str(tmp_path / "base.txt")])
    (tmp_path / "r.txt").write_text("torch==2.8.0\n-r base.txt\n")
    (why,) = read_inputs([str(tmp_path / "r.txt")]).unread.values()
    assert "is not text" in why


@pytest.mark.parametrize("save", MARKED.values(), ids=MARKED)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("piece_bytes", [1, 4099])
def test_a_log_is_read_exactly_wherever_its_pieces_end(tmp_path, monkeypatch, save, pack, piece_bytes):
    monkeypatch.setattr(encoding, "PIECE_BYTES", piece_bytes)
    text = "step 1 训练 🚀 loss\r\n" * 300
    (tmp_path / "log").write_bytes(pack(save(text)))
    assert "".join(read_log(tmp_path / "log")) == text


@pytest.mark.parametrize(
    "data",
    [
        bytes(300_000) + b"CUDA error\n",
        "ошибка\n".encode("cp1251") + b"CUDA error\n",
        b"step 1\n" + "CUDA error\n".encode("utf-16-le"),
        "CUDA error\n".encode("utf-32"),
    ],
    ids=["rotated", "code page", "added by PowerShell", "utf-32"],
)
def test_a_logs_errors_outlast_other_bytes(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    assert "".join(read_log(tmp_path / "log")).splitlines()[-1] == "CUDA error"


def test_a_log_that_unpacks_to_much_comes_in_small_pieces(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(b"x" * 5_000_000))
    sizes = [len(piece) for piece in read_log(tmp_path / "log")]
    assert sum(sizes) == 5_000_000 and max(sizes) <= encoding.PIECE_BYTES


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_host_list_as_powershell_writes_it(tmp_path, line_end):
    (tmp_path / "hosts").write_bytes(f"# узлы{line_end}gpu[1-3]{line_end}".encode("utf-16"))
    snapshot = '{"schema_version": 1, "environment": {"host": {"name": "gpu1"}}}'
    report = run_json("fleet", "-", f"--expect-hosts=@{tmp_path}/hosts", input=snapshot)
    assert report["missing"]["hosts"] == ["gpu[2-3]"]
