"""The driver's facts and the GPUs', from what NVML and libcuda answered. /proc fills in only what they left out.

Status codes are those of nvml.h.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from envaudit.files import FileSystem
from envaudit.machine.host.container_toolkit import container_mode
from envaudit.machine.host.driver_process import Transcript
from envaudit.machine.paths import names_in, text_of
from envaudit.machine.provenance import Provenance
from envaudit.model.snapshot import Driver, Gpu

_PROC = "/proc/driver/nvidia"
_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_FAULTS_OF_ANY_CALL = {15: "lost", 16: "reset-required"}
# A GPU in MIG mode refuses many questions to anyone, so a refusal is a fault only where it is for the handle.
_FAULTS_OF_THE_HANDLE = {4: "no-permission", 17: "no-permission", 8: "lost", 11: "lost", 999: "lost"}
_NO_PERMISSION = 4
_FABRIC_WAITING, _FABRIC_COMPLETED = (1, 2), 3
_NO_DEVICE = 100
_NOT_ABOUT_THE_FABRIC = (0, 34, _NO_DEVICE, 803, 804)
"""Answers of cuInit: it started, or stopped for a reason of its own."""
_HEALTH_CALLS = ("TotalEccErrors", "RetiredPagesPendingStatus", "RemappedRows")
"""Neither torch nor NCCL makes them, so a driver that crashes there, as some do under WSL, still trains."""
_QUESTIONS = {"name": "name", "capability": "capability", "memory_mib": "memory"}


class _Step:
    """The answers of one step."""

    def __init__(self, transcript: Transcript, name: str) -> None:
        self.transcript, self.name = transcript, name

    def status(self, question: str) -> int | None:
        answer = self.transcript.answers.get((self.name, question))
        return answer.status if answer else None

    def is_missing(self, question: str) -> bool:
        return (self.name, question) in self.transcript.answers and self.status(question) is None

    def text(self, question: str, field: int = 0) -> str | None:
        values = self.transcript.answers[self.name, question].values if self.status(question) == 0 else []
        return values[field] or None if field < len(values) else None

    def number(self, question: str, field: int = 0) -> int | None:
        text = self.text(question, field) or ""
        return int(text) if text.isdecimal() else None

    def why(self, *questions: str) -> str:
        """Why the last of these, each of which needs the one before, has no answer."""
        library = "libcuda" if self.name == "cuda" else "NVML"
        for question in questions:
            if self.is_missing(question):
                return f"{library} is not there" if question == "library" else f"this driver's {library} cannot tell"
            if status := self.status(question):
                return f"{library} answered with error {status}"
        if call := self.transcript.hung.get(self.name):
            return f"{call} did not return"
        if call := self.transcript.crashed.get(self.name):
            return f"{call} crashed"
        return self.text("failure") or self.transcript.failure or f"{library} gave no answer"


def read_driver(fs: FileSystem, transcript: Transcript, notes: Provenance, variables: Mapping[str, str]) -> Driver:
    nvml, cuda = _Step(transcript, "nvml"), _Step(transcript, "cuda")
    module = re.search(r"NVRM version:.*?\s([0-9]{3,}\.[0-9.]+)\s", text_of(fs, f"{_PROC}/version"))
    kernel_module = module[1] if module else text_of(fs, "/sys/module/nvidia/version").strip() or None
    if _has_no_driver(transcript):
        notes.absent.append("driver")
        return Driver(kernel_module=kernel_module)
    if cuda.is_missing("library"):
        notes.absent.append("driver.library")
    # libcuda outranks NVML here: a cuda-compat library supports a newer CUDA than the driver under it.
    supported = cuda.number("version") or nvml.number("cuda")
    driver = Driver(
        version=nvml.text("version") or kernel_module,
        cuda=f"{supported // 1000}.{supported % 1000 // 10}" if supported else None,
        kernel_module=kernel_module,
        library=cuda.text("library"),
        nvml_status=nvml.status("init"),
        cuda_status=cuda.status("init"),
        visible_gpus=0 if cuda.status("init") == _NO_DEVICE else cuda.number("count"),
        hung_in=next(iter(transcript.hung.values()), None),
        crashed_in=next((call for call in transcript.crashed.values() if not call.endswith(_HEALTH_CALLS)), None),
        container_mode=container_mode(fs, variables),
    )
    _note(notes, "driver.version", driver.version, "NVML" if nvml.text("version") else _PROC, nvml, "version")
    _note(notes, "driver.cuda", driver.cuda, "libcuda" if cuda.number("version") else "NVML", cuda, "version")
    _note(notes, "driver.cuda_status", driver.cuda_status, "cuInit", cuda, "init")
    return driver


def _has_no_driver(transcript: Transcript) -> bool:
    return _Step(transcript, "cuda").is_missing("library") and _Step(transcript, "nvml").status("library") != 0


def _note(notes: Provenance, fact: str, value: object, origin: str, step: _Step, question: str) -> None:
    if value is None:
        notes.unknown[fact] = step.why("library", "init", question)
    else:
        notes.origins[fact] = origin


def read_gpus(
    fs: FileSystem, transcript: Transcript, pci_gpus: Mapping[str, str] | None, notes: Provenance
) -> tuple[Gpu, ...] | None:
    nvml, cuda = _Step(transcript, "nvml"), _Step(transcript, "cuda")
    offered = _offered(cuda)
    count = nvml.number("count")
    if count is not None and (count or not offered):
        notes.origins["gpus"] = "NVML"
        statuses = _statuses(transcript)
        steps = _own([_Step(transcript, str(index)) for index in range(min(count, 1024))], offered)
        gpus = [_gpu(step, statuses.get(step.name, set()), cuda) for step in steps]
        gpus = [_completed(gpus, index, step, offered, notes) for index, step in enumerate(steps)]
        return tuple(replace(gpu, offered=_is_offered(gpu, gpus, offered)) for gpu in gpus)
    if offered:  # a Jetson, or a container that was given libcuda alone
        notes.origins["gpus"] = "libcuda"
        return offered
    no_driver = _has_no_driver(transcript)
    # The kernel module fills those files by calling into the driver, where a stuck one would hold this process too.
    if not (no_driver or transcript.timed_out) and (listed := _listed_in_proc(fs)):
        notes.origins["gpus"] = _PROC
        return listed
    if pci_gpus == {} and not (transcript.hung or transcript.crashed) and (no_driver or nvml.status("init") == 9):
        notes.origins["gpus"] = "the PCI bus"
        return ()
    notes.unknown["gpus"] = "there is no driver to ask" if no_driver else nvml.why("library", "init", "count")
    return None


def _own(steps: list[_Step], offered: tuple[Gpu, ...]) -> list[_Step]:
    """NVML may count the GPUs that a scheduler gave to other jobs. They are refused, and CUDA runs without them."""
    allowed = [step for step in steps if step.status("handle") != _NO_PERMISSION]
    return allowed if 0 < len(offered) <= len(allowed) else steps


def _statuses(transcript: Transcript) -> dict[str, set[int | None]]:
    found: dict[str, set[int | None]] = {}
    for (step, _), answer in transcript.answers.items():
        found.setdefault(step, set()).add(answer.status)
    return found


def _capability(major: int | None, minor: int | None) -> str | None:
    return f"{major}.{minor}" if major and minor is not None else None


def _mib(size: int | None) -> int | None:
    return size >> 20 if size else None


def _offered(cuda: _Step) -> tuple[Gpu, ...]:
    """The devices that CUDA offers."""
    return tuple(_device(cuda, index) for index in range(min(cuda.number("count") or 0, 1024)))


def _device(cuda: _Step, index: int) -> Gpu:
    """A MIG instance stands for its GPU, which it is named after."""
    name, instance, _ = (cuda.text(f"name {index}") or "").partition(" MIG ")
    capability = _capability(cuda.number(f"major {index}"), cuda.number(f"minor {index}"))
    bus_id = cuda.text(f"bus {index}")
    if instance:
        return Gpu(name, capability, bus_id=bus_id, mig=True, offered=True)
    return Gpu(name or None, capability, _mib(cuda.number(f"memory {index}")), bus_id=bus_id, offered=True)


def _is_offered(gpu: Gpu, gpus: list[Gpu], offered: tuple[Gpu, ...]) -> bool | None:
    """By its place on the bus, which a MIG instance shares with its GPU as it does not its UUID. Else by its model."""
    for key in (_address, attrgetter("name"), attrgetter("capability")):
        listed, devices = [key(each) for each in gpus], [key(each) for each in offered]
        if key(gpu) and devices and all(device and device in listed for device in devices):
            if key(gpu) not in devices:
                return False
            alike = listed.count(key(gpu))
            return True if alike == 1 or (devices.count(key(gpu)) >= alike and not gpu.mig) else None
    return None


def _address(gpu: Gpu) -> str:
    """NVML writes the domain with eight digits, and CUDA with four."""
    return (gpu.bus_id or "").lower()[-len("0000:00:00.0") :]


def _gpu(step: _Step, statuses: set[int | None], cuda: _Step) -> Gpu:
    mig = False if step.status("mig") == 3 or step.is_missing("mig") else _flag(step.number("mig"))
    slots = step.number("slots")
    mode = step.number("mode")
    return Gpu(
        name=step.text("name"),
        capability=_capability(step.number("capability"), step.number("capability", 1)),
        memory_mib=_mib(step.number("memory")),
        uuid=step.text("uuid"),
        bus_id=step.text("bus"),
        mig=mig,
        mig_instances=_mig_instances(step, slots) if slots else None,
        compute_mode=None if mode is None else _COMPUTE_MODES.get(mode),
        faults=_faults(step, statuses, cuda) or (() if step.status("handle") == 0 else None),
    )


def _completed(gpus: list[Gpu], index: int, step: _Step, offered: tuple[Gpu, ...], notes: Provenance) -> Gpu:
    """With libcuda's answers where NVML has none: an old one's capability, the memory of a GB10 or a Jetson."""
    gpu = gpus[index]
    alone = len(gpus) == len(offered) == 1
    alike = [each for each in offered if alone or (gpu.name and each.name == gpu.name)]
    for fact, question in _QUESTIONS.items():
        if getattr(gpu, fact) is not None:
            continue
        # Cards of one name can differ in memory, and with MIG libcuda tells an instance's.
        shared = fact != "memory_mib" or (alone and not gpu.mig)
        if alike and shared and step.status("handle") == 0 and (value := getattr(alike[0], fact)):
            gpu = replace(gpu, **{fact: value})
            notes.origins[f"gpus.{index}.{fact}"] = "libcuda"
        else:
            notes.unknown[f"gpus.{index}.{fact}"] = step.why("handle", question)
    return gpu


def _flag(number: int | None) -> bool | None:
    return None if number is None else bool(number)


def _mig_instances(step: _Step, slots: int) -> int | None:
    """An empty slot answers 6, not found. Any other error leaves the count unknown."""
    statuses = [step.status(f"slot {slot}") for slot in range(min(slots, 1024))]
    return statuses.count(0) if 0 in statuses or set(statuses) == {6} else None


def _faults(step: _Step, statuses: set[int | None], cuda: _Step) -> tuple[str, ...]:
    faults = [fault for status, fault in _FAULTS_OF_ANY_CALL.items() if status in statuses]
    faults += [fault for status, fault in _FAULTS_OF_THE_HANDLE.items() if status == step.status("handle")]
    state = step.number("fabric")
    unregistered = state in _FABRIC_WAITING or (state == _FABRIC_COMPLETED and step.number("fabric", 1))
    signs = {
        "uncorrected-ecc": step.number("ecc"),
        "retirement-pending": step.number("retirement"),
        "remap-pending": step.number("rows", 2),
        "remap-failed": step.number("rows", 3),
        "fabric-not-ready": unregistered and cuda.status("init") not in _NOT_ABOUT_THE_FABRIC,
    }
    return tuple(dict.fromkeys([*faults, *(fault for fault, sign in signs.items() if sign)]))


def _listed_in_proc(fs: FileSystem) -> tuple[Gpu, ...]:
    gpus = []
    for address in names_in(fs, f"{_PROC}/gpus"):
        text = text_of(fs, f"{_PROC}/gpus/{address}/information")
        model, uuid = re.search(r"Model:\s+(.*\S)", text), re.search(r"GPU UUID:\s+(GPU-[0-9a-f-]{36})", text)
        name = model[1] if model and model[1] != "Unknown" else None
        gpus.append(Gpu(name, uuid=uuid[1] if uuid else None, bus_id=address))
    return tuple(gpus)
