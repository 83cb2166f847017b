"""`--code` against `ast.parse` alone, in CPU time. The goal is at most twice.

    python -m benchmarks.code_speed [FOLDER]

With no folder it reads 100,000 lines: copies of the small project in fixtures/code.
"""

import ast
import sys
import tempfile
import time
import warnings
from pathlib import Path

from envaudit.job import read_code

GOAL = 2.0
LINES = 100_000
COPIES_IN_A_FILE = 4
"""Makes files of about 400 lines, as in real training repositories."""
SAMPLE = Path(__file__).resolve().parent.parent / "fixtures" / "code" / "gan"


def write_copies(folder):
    text = "".join(file.read_text() for file in sorted(SAMPLE.glob("*.py"))) * COPIES_IN_A_FILE
    for number in range(LINES // text.count("\n") + 1):
        (folder / f"copy{number}.py").write_text(text)


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def parse_all(sources):
    for source in sources:
        ast.parse(source)


def measure(folder):
    sources = [file.read_bytes() for file in folder.rglob("*.py")]
    rounds = [(seconds(lambda: parse_all(sources)), seconds(lambda: read_code([folder]))) for _ in range(5)]
    parsing, reading = map(min, zip(*rounds, strict=True))
    lines = sum(source.count(b"\n") for source in sources)
    print(f"{lines} lines in {len(sources)} files: ast.parse {parsing:.2f} s, --code {reading:.2f} s")
    print(f"ratio {reading / parsing:.2f} (goal {GOAL})")
    return reading / parsing <= GOAL


def main():
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        return measure(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        write_copies(Path(scratch))
        return measure(Path(scratch))


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
