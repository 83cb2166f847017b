"""What the solver adds to a check, in CPU time.

    python -m benchmarks.solve_speed [--runs N]

Goals: at most 30% on a failing check, and nothing on a passing one. Each run is a fresh process that runs the
command, and times the import of the solver and its call apart from the rest.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from envaudit.knowledge.releases import load_releases
from envaudit.model.versions import requirement_name
from tests import installs
from tests.support import clean_variables

MOST_SHARE = 0.3
TIMED = """
import atexit, builtins, json, sys, time
spent, plain_import = [], builtins.__import__

def timed(function):
    def call(*arguments, **named):
        start = time.process_time()
        try:
            return function(*arguments, **named)
        finally:
            spent.append(time.process_time() - start)
    return call

def importing(name, *rest, **named):
    if name != "envaudit.solve" or name in sys.modules:
        return plain_import(name, *rest, **named)
    module = timed(plain_import)(name, *rest)
    module.plan_repair = timed(module.plan_repair)
    return module

builtins.__import__ = importing
atexit.register(lambda: print(json.dumps([sum(spent), time.process_time()]), file=sys.stderr))
from envaudit.cli import main
main()
"""


def measure(arguments, runs):
    """Milliseconds in the solver, and in all the rest."""
    command = [sys.executable, "-c", TIMED, "check", *arguments]
    done = [subprocess.run(command, capture_output=True, env=clean_variables()) for _ in range(runs + 1)]
    times = [json.loads(each.stderr) for each in done[1:]]
    return tuple(1000 * statistics.median(each) for each in zip(*((a, b - a) for a, b in times), strict=True))


def broken_stack(file):
    """A frozen training stack of the table's last day, with a datasets that is too old for its huggingface-hub."""
    table, versions, wanted = load_releases(), {}, ["trl", "peft", "diffusers", "lightning", "wandb", "tensorboard"]
    while wanted:
        if (name := wanted.pop()) not in versions and name in table and name != "torch":
            versions[name] = table.of(name)[-1].version
            wanted += (requirement_name(each) for each in table.of(name)[-1].requires if ";" not in each)
    environment = {"packages": {**versions, "datasets": "2.15.0"}, "packages_complete": True}
    file.write_text(json.dumps({"schema_version": 1, "environment": environment}))
    return str(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9)
    runs, real = parser.parse_args().runs, ["--python", str(installs.install("2.14"))]
    folder = tempfile.TemporaryDirectory()
    cases = {
        "a real install that passes": ([*real, "--gpu", "H100", "--driver", "580"], 0),
        "a real install, driver too old": ([*real, "--gpu", "H100", "--driver", "535"], MOST_SHARE),
        "a real install, no build for both GPUs": ([*real, "--gpu", "K80", "--gpu", "B200"], MOST_SHARE),
        "a snapshot, no kernels": (["--example", "new-gpu"], MOST_SHARE),
        "a snapshot, driver too old": (["--example", "old-driver"], MOST_SHARE),
        "a snapshot, two packages at odds": (["--from", broken_stack(Path(folder.name, "stack.json"))], MOST_SHARE),
    }
    short = False
    for name, (arguments, most) in cases.items():
        solving, rest = measure(arguments, runs)
        short = short or solving > most * rest
        print(f"{name}: {solving:.0f} ms on top of {rest:.0f} ms, {solving / rest:.0%} (goal: {most:.0%})")
    return int(short)


if __name__ == "__main__":
    sys.exit(main())
