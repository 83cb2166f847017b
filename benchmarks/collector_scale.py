"""The collector's cost as packages and GPUs multiply.

    python -m benchmarks.collector_scale

Goal: linear, so that four times as many cost at most six times the CPU time. Linux only.
"""

import os
import resource
import sys
import tempfile
from pathlib import Path

from envaudit.machine.live import collect_live
from tests.collector import standin
from tests.collector.tree import Tree

MOST_GROWTH = 6


def cpu_ms():
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return 1000 * sum(usage.ru_utime + usage.ru_stime for usage in usages)


def cost(folder, libraries, packages, gpus):
    tree = Tree(folder)
    site = tree.python("/python")
    tree.torch(site=site)
    for index in range(packages):
        tree.install(f"package{index}", "1.0", site=site, requires=["torch"] if index % 10 == 0 else [])
    os.environ.update(standin.variables(libraries, [standin.H100] * gpus))
    costs = []
    for _ in range(5):
        start = cpu_ms()
        found = collect_live(str(tree.at("/python")))
        costs.append(cpu_ms() - start)
    if (len(found.packages), len(found.gpus)) != (packages + 1, gpus):
        sys.exit("the collector missed packages or GPUs")
    print(f"{packages:5} packages, {gpus:3} GPUs: {min(costs):6.1f} ms of CPU time")
    return min(costs)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        libraries = standin.build(Path(scratch, "driver"))
        sizes = [(750, 1), (3000, 1), (10, 16), (10, 64)]
        costs = [cost(Path(scratch, str(index)), libraries, *size) for index, size in enumerate(sizes)]
    growth = max(costs[1] / costs[0], costs[3] / costs[2])
    print(f"four times as many cost {growth:.1f} times as much (goal {MOST_GROWTH})")
    return 0 if growth <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
