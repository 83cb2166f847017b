"""The machine or container around the GPUs: shared memory, memory and glibc."""

from __future__ import annotations

import re

from envaudit.knowledge.build import is_yet_to_install
from envaudit.model.findings import Prediction, Repair
from envaudit.model.versions import dotted, series
from envaudit.rules.case import Case
from envaudit.rules.families.torch import NO_DISTRIBUTION
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule

DOCKER_SHM_MIB = 64
SMALL_SHM_MIB = 1024
OLD_GLIBC = Prediction("ImportError: libc.so.6: version `GLIBC_2.28' not found", r"version .GLIBC_[\d.]+. not found")


@rule(
    "host/small-shm",
    "/dev/shm is too small for DataLoader workers",
    remedy="Start the container with --shm-size=8g or --ipc=host; in Kubernetes, mount a Memory emptyDir at /dev/shm.",
    symptoms=[
        Prediction(
            "ERROR: Unexpected bus error encountered in worker. "
            "This might be caused by insufficient shared memory (shm).",
            r"insufficient shared memory \(shm\)|DataLoader worker \(pid.{0,20}\) is killed by signal: Bus error"
            r"|workers are out of shared memory",
        ),
        Prediction(
            "RuntimeError: unable to write to file </torch_1_2>",
            r"unable to (write to file <|allocate shared memory\(shm\) for file)",
        ),
        Prediction(
            "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-...",
            r"Error while creating shared memory segment|failed to extend /dev/shm/nccl",
        ),
    ],
    sources=[pytorch_issue(5040), pytorch_issue(1355)],
)
def small_shm(case: Case) -> Outcomes:
    """Workers hand their batches over through /dev/shm, to which Docker and Kubernetes give 64 MB unless told
    otherwise. NCCL uses it too. `num_workers=0` avoids it.
    """
    size = case.env.host.shm_mib
    if size is not None and size < SMALL_SHM_MIB and not case.env.target:
        yield Hit(
            "warning" if size <= DOCKER_SHM_MIB and case.gpus else "note",
            f"/dev/shm has only {size} MB",
            ["every batch that a DataLoader worker has ready is held there"],
            features=["dataloader-workers", "distributed"],
            certain=False,
            repairs=[Repair("manual", small_shm.remedy)],
        )


@rule(
    "host/little-memory",
    "The host has less memory than one GPU",
    remedy="Load checkpoints with mmap=True or straight onto the GPU, or give the job more memory.",
    symptoms=[
        Prediction(
            "RuntimeError: DataLoader worker (pid 1234) is killed by signal: Killed.",
            r"DataLoader worker \(pid.{0,20}\) is killed by signal: Killed"
            r"|DefaultCPUAllocator: (can't allocate|not enough)",
        )
    ],
    sources=["https://docs.pytorch.org/tutorials/recipes/recipes/module_load_state_dict_tips.html"],
)
def little_memory(case: Case) -> Outcomes:
    """A checkpoint passes through host memory on its way to the GPU. When that runs out, the kernel kills the job."""
    memory = case.env.host.memory_mib
    largest = max((gpu.memory_mib or 0 for gpu in case.offered.values()), default=0)
    if memory and memory < 0.9 * largest and not case.env.target:  # with unified memory the two are all but equal
        evidence = [f"the host has {memory // 1024} GB, and the largest GPU {largest // 1024} GB"]
        yield Hit("note", little_memory.title, evidence)


def wheel_needs_glibc(case: Case) -> Outcomes:
    """What the tag of torch's wheel shows of `host/glibc-too-old`."""
    glibc, installed, release = series(case.env.host.glibc), case.env.distribution("torch"), case.build.release
    tagged = [
        match for tag in (installed.tags if installed else ()) if (match := re.search(r"manylinux_(\d+)_(\d+)", tag))
    ]
    needed = min(((int(match[1]), int(match[2])) for match in tagged), default=None)
    if not needed and release and is_yet_to_install(case.env) and case.env.torch.installer == "pip":
        needed = release.glibc
    if glibc and needed and glibc < needed and not case.loads("torch"):
        evidence = [f"the wheel of {case.torch_name} needs glibc {dotted(needed)}", f"this system has {dotted(glibc)}"]
        predicts = [NO_DISTRIBUTION, OLD_GLIBC] if is_yet_to_install(case.env) else [OLD_GLIBC]
        summary, remedy = (
            "glibc is too old for torch's wheel",
            "Use a newer distribution or a container, or a torch before 2.6.",
        )
        yield Hit("error", summary, evidence, predicts, cause="load:torch", package="torch", remedy=remedy)
