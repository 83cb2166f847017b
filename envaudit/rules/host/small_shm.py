from envaudit.model.findings import Prediction, Repair
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Outcomes, pytorch_issue, rule

DOCKER_SHM_MIB = 64
SMALL_SHM_MIB = 1024


@rule(
    "host/small-shm",
    "/dev/shm is too small for DataLoader workers",
    needs=["host.shm_mib"],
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
    if size is not None and size < SMALL_SHM_MIB:
        yield Hit(
            "warning" if size <= DOCKER_SHM_MIB and case.gpus else "note",
            f"/dev/shm has only {size} MB",
            ["every batch that a DataLoader worker has ready is held there"],
            features=["dataloader-workers", "distributed"],
            certain=False,
            repairs=[Repair("manual", small_shm.remedy)],
        )
