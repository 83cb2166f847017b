"""How often the printed fix, really run, repairs a broken stack.

    python -m benchmarks.repair_rate STACKS [NAME...] [--rounds N] [--plans]

STACKS is a folder of virtual environments. Each has jobs as `try-*/try.py`, beside a `truth.json` whose `error` is the
exception that ends the job, or null. Where `check --code` gives an error for a job that fails, a hard-linked copy of
the environment gets the plan, and the job is run. A plan that would replace torch is not run, and counts as a failure.
Goal: 80% repaired by the first plan. With `--rounds`, a stack that still fails gets a new plan.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support import clean_variables

GOAL = 0.8
QUIET = {"HF_HUB_OFFLINE": 1, "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "PIP_NO_COMPILE": 1}


def run(command, folder):
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, env=clean_variables(**QUIET))


def plan(home, job):
    """None where there is no error."""
    command = [sys.executable, "-m", "envaudit", "check", "--python", home, "--code", "try.py", "--format", "json"]
    report = json.loads(run(command, job).stdout)
    return report["fix"] if report["verdict"] == "fail" else None


def unmet(home):
    lines = run([sys.executable, "-m", "uv", "pip", "check", "--python", home], home).stderr.splitlines()
    return {line.partition(", but")[0] for line in lines if ", but" in line}


def failure_after(fix, home, job):
    """The last line of whatever went wrong, or None."""
    if any(pin.startswith("torch==") for step in fix["steps"] for pin in step["install"]):
        return "the plan replaces torch"
    if all(step["by_hand"] for step in fix["steps"]):
        return "the plan has no command"
    for command in (["bash", "-ec", "\n".join(fix["commands"])], [home / "bin/python", "-I", "try.py"]):
        if (done := run(command, job)).returncode:
            return done.stderr.strip().rpartition("\n")[2][:200]
    return None


def repair(home, job, fix, rounds):
    """The number of the plan that repaired it, else 0; and whether a requirement broke with no warning."""
    with tempfile.TemporaryDirectory(dir=home.parent.parent) as folder:
        copy, warned, repaired_by = Path(folder), False, 0
        parts = [home / name for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
        subprocess.run(["cp", "-al", *parts, copy], check=True)
        (copy / "job").mkdir()
        (copy / "job/try.py").write_text((job / "try.py").read_text())
        fix["commands"] = [line.replace(str(home), folder) for line in fix["commands"]]
        for number in range(1, rounds + 1):
            failure, warned = failure_after(fix, copy, copy / "job"), warned or bool(fix["breaks"])
            print(f"{home.name}: {'; '.join(step['summary'] for step in fix['steps'])}: {failure or 'repaired'}")
            repaired_by = 0 if failure else number
            if not failure or failure.startswith("the plan") or number == rounds:
                break
            if not (fix := plan(copy, copy / "job")):
                break
        if broken := unmet(copy) - unmet(home):
            print(f"{home.name}: now unmet: {'; '.join(sorted(broken))}")
        return repaired_by, bool(broken) and not warned


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stacks", type=Path)
    parser.add_argument("names", nargs="*", help="only the environments whose names start so")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--plans", action="store_true", help="print the plans, and run nothing")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    repaired_by, silent = Counter(), 0
    for truth in sorted(options.stacks.resolve().glob("*/try-*/truth.json")):
        home, job = truth.parents[1], truth.parent
        if not json.loads(truth.read_text())["error"] or not home.name.startswith(tuple(options.names or [""])):
            continue
        if not (fix := plan(home, job)):
            print(f"{home.name}: not caught")
        elif options.plans:
            print(home.name, *fix["commands"], sep="\n  ")
        else:
            number, in_silence = repair(home, job, fix, options.rounds)
            repaired_by[number] += 1
            silent += in_silence
    caught = repaired_by.total()
    if caught:
        print(f"{caught} caught: {repaired_by[1]} repaired by the first plan (goal: {GOAL:.0%}),", end=" ")
        print(
            f"{caught - repaired_by[0] - repaired_by[1]} by a later one; {silent} broke a requirement with no warning"
        )
    return int(repaired_by[1] < GOAL * caught)


if __name__ == "__main__":
    sys.exit(main())
