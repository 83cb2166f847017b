"""Following `from transformers import Trainer`, beside really importing it with bytecode already written.

    python -m benchmarks.import_speed VENV [--runs N]

Goals: at most half the CPU time and a third of the memory. Following is what `--code` adds to a plain check's CPU time,
and the whole check's peak memory. envaudit keeps no cache. Linux only.
"""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import envaudit
from benchmarks.check_speed import peak_memory, timed
from tests.support import clean_variables

MOST_CPU, MOST_MEMORY = 1 / 2, 1 / 3
STATEMENT = "from transformers import Trainer"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("venv", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    compileall.compile_dir(Path(envaudit.__file__).parent, quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "job.py")
        script.write_text(STATEMENT)
        check = [Path(sys.executable).with_name("envaudit"), "check", "--python", options.venv]
        commands = {
            "plain": check,
            "followed": [*check, "--code", script],
            "real": [options.venv / "bin/python", script],
        }
        memory = {name: peak_memory(commands[name], clean_variables())[0] for name in ("followed", "real")}
        runs = [{name: timed(each, clean_variables()) for name, each in commands.items()} for _ in range(options.runs)]
    cpu = {name: statistics.median(run[name].cpu_ms for run in runs) for name in commands}
    following = cpu["followed"] - cpu["plain"]
    shares = following / cpu["real"], memory["followed"] / memory["real"]
    print(f"CPU: {following:.0f} ms against {cpu['real']:.0f}, {shares[0]:.0%} (goal {MOST_CPU:.0%})")
    print(f"memory: {memory['followed']:.0f} MB against {memory['real']:.0f}, {shares[1]:.0%} (goal {MOST_MEMORY:.0%})")
    return shares[0] <= MOST_CPU and shares[1] <= MOST_MEMORY


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
