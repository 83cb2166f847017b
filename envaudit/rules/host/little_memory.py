from envaudit.model.findings import Prediction
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "host/little-memory",
    "The host has less memory than one GPU",
    needs=["host.memory_mib", "gpus.memory_mib"],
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
    if memory and memory < 0.9 * largest:  # with unified memory the two are all but equal
        evidence = [f"the host has {memory // 1024} GB, and the largest GPU {largest // 1024} GB"]
        yield Hit("note", little_memory.title, evidence)
