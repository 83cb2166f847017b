"""Follows the imports of random modules of a real install, then really imports them. The goal is no false claim.

    python -m benchmarks.import_claims VENV [--modules N] [--seed N] [--claimed-only]

This runs the install's code. The modules are taken 300 at a time, as the lines of one script. A claim that this script
does not bear out is tried again in a process of its own. `--claimed-only` imports only the modules of which something
is claimed, which is quick enough for all of an install.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from envaudit import api
from envaudit.model.imports import UNKNOWN_TEXT

BATCH = 300
PROGRAMS = re.compile(
    r"(?:^|\.)(?:__main__|tests?|testing|conftest|setup|scripts?|examples?|benchmarks?|test_\w+)(?:\.|$)"
)
IMPORTER = """
import importlib, json, signal, sys, traceback
signal.signal(signal.SIGALRM, signal.default_int_handler)
results, *names = sys.argv[1:]
del sys.argv[1:]
for name in names:
    error = None
    signal.alarm(300)
    try:
        importlib.import_module(name)
    except BaseException as raised:
        error = "".join(traceback.format_exception(raised))
    with open(results, "a") as file:
        print(json.dumps([name, error]), file=file)
"""


def modules_of(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    paths = (path.relative_to(site).with_suffix("").parts for path in site.rglob("*.py"))
    names = (".".join(parts).removesuffix(".__init__") for parts in paths if all(map(str.isidentifier, parts)))
    return sorted(
        name for name in names if not PROGRAMS.search(name) and not re.search(r"\b(?:async|import|global)\b", name)
    )


def really(venv, names, folder):
    """Each module's traceback, or None. One that ends the process counts as failing, and the rest go on."""
    outcomes, results = {}, folder / "results"
    while waiting := [name for name in names if name not in outcomes]:
        results.write_text("")
        command = [venv / "bin/python", "-I", "-c", IMPORTER, results, *waiting]
        variables = os.environ | {
            "HF_HUB_OFFLINE": "1",
            "WANDB_MODE": "disabled",
            "MPLBACKEND": "Agg",
            "HOME": str(folder),
        }
        subprocess.run(command, cwd=folder, env=variables, input=b"", capture_output=True)
        outcomes.update(map(json.loads, results.read_text().splitlines()))
        outcomes.update(dict.fromkeys([each for each in waiting if each not in outcomes][:1], "crashed"))
    return outcomes


def claimed(venv, names, folder):
    script = folder / "job.py"
    script.write_text("".join(f"import {name}\n" for name in names))
    imports = api.collect(venv, job=api.read_job(code=[script])).imports
    for what, why in imports.unfinished.items():
        print(f"not followed: {what}: {why}")
    return {names[each.at.location.line - 1]: each.cause or each.error for each in imports.failures}


def says(traceback, error):
    parts = error.partition(": ")[2][:100].split(UNKNOWN_TEXT)
    return all(part.strip() in " ".join((traceback or "").split()) for part in parts) and bool(traceback)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("venv", type=Path)
    parser.add_argument("--modules", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--claimed-only", action="store_true")
    options = parser.parse_args()
    venv, everything = options.venv.absolute(), modules_of(options.venv)
    sample = random.Random(options.seed).sample(everything, min(options.modules, len(everything)))
    claims, outcomes = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for start in range(0, len(sample), BATCH):
            batch = sorted(sample[start : start + BATCH])
            claims |= claimed(venv, batch, folder)
            outcomes |= {} if options.claimed_only else really(venv, batch, folder)
        outcomes |= really(venv, [name for name in claims if name not in outcomes], folder)
        for name in [name for name, error in claims.items() if not says(outcomes[name], error)]:
            outcomes |= really(venv, [name], folder)
    false = [name for name in claims if not outcomes[name]]
    other = [name for name in claims if outcomes[name] and not says(outcomes[name], claims[name])]
    for name in false + other:
        print(f"{name}: claimed {claims[name][:200]}; really {(outcomes[name] or 'works').splitlines()[-1][:200]}")
    failing = [each for each in outcomes.values() if each]
    told = sum(any(says(each, error) for error in claims.values()) for each in failing)
    print(f"{len(sample)} modules followed, {len(outcomes)} imported; {len(failing)} fail, {told} as claimed")
    print(f"{len(claims)} claims: {len(false)} false, {len(other)} of a module that fails with another error")
    return not false


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
