"""Reports reduced to what judging needs: each node's newest, and each distinct configuration once."""

import json
import sys
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from envaudit.fleet.stream import Item
from envaudit.model.codec import Json
from envaudit.model.decoding import decode
from envaudit.model.documents import check_format, read_environment
from envaudit.model.errors import InputError
from envaudit.model.fleet import Unreadable
from envaudit.model.report import Policy
from envaudit.model.scrub import scrubbed
from envaudit.model.snapshot import SCHEMA_VERSION, Environment
from envaudit.model.workload import Workload
from envaudit.report.metrics import moment
from envaudit.report.outline import place

_CONFIGURATIONS_KEPT_DECODED = 400
_MEMORY_STEP_MIB = 256
"""Like machines differ by a few MiB, which their kernels reserve."""


class Subject(NamedTuple):
    """A configuration: a snapshot, with what its report said of the job and of the GPUs that should be there."""

    environment: Environment
    workload: Workload
    expect_gpus: int | None


class NodeReport(NamedTuple):
    """One report."""

    host: str
    environment: str | None
    configuration: bytes
    """As JSON, which `Deduplicator.subject` reads. Equal for nodes that are configured alike."""
    source: str
    collected_at: str | None
    time: datetime | None
    serial: str | None
    """The first GPU's UUID."""


class Deduplicator:
    def __init__(self, latest: datetime) -> None:
        self.latest = latest
        """A report dated after this comes from a wrong clock."""
        self.newest: dict[tuple[str, str | None], NodeReport] = {}
        self.unreadable: list[Unreadable] = []
        self.superseded = 0
        self.shared_names: set[str] = set()
        """Host names under which different GPUs were reported."""
        self.subject = lru_cache(_CONFIGURATIONS_KEPT_DECODED)(_subject)
        self._known: dict[bytes, tuple[bytes, str | None]] = {}

    def add(self, source: str, item: Item) -> None:
        problem = item.problem
        if problem is None:
            try:
                return self._keep(self._node_report(source, check_format(item.value)))
            except InputError as error:
                problem = str(error)
        self.unreadable.append(Unreadable(source, problem))
        return None

    def _node_report(self, source: str, stored: Json) -> NodeReport:
        env = stored["environment"]
        host, collected_at = _take_text(env.get("host"), "name"), _take_text(env, "collected_at")
        time = moment(collected_at) if collected_at else None
        if collected_at and not time:
            raise InputError(f"environment.collected_at must be a time in ISO 8601, not {collected_at[:40]!r}")
        serial = _anonymise(env)
        policy = stored.get("policy")
        expect_gpus = policy.get("expect_gpus") if isinstance(policy, dict) else None
        configuration, environment = self._configuration([env, stored.get("workload") or {}, expect_gpus])
        return NodeReport(sys.intern(host or source), environment, configuration, source, collected_at, time, serial)

    def _configuration(self, parts: list[Any]) -> tuple[bytes, str | None]:
        """The copy of its JSON that all like nodes share, and the environment's name."""
        try:
            text = json.dumps(parts, sort_keys=True).encode()
            if text not in self._known:
                self._known[text] = text, place(self.subject(text).environment)
        except RecursionError:
            raise InputError("its JSON nests too deeply") from None
        return self._known[text]

    def _keep(self, new: NodeReport) -> None:
        """A report with a credible date beats one without, and the later read wins a tie."""
        node = new.host, new.environment
        if old := self.newest.get(node):
            self.superseded += 1
            if old.serial and new.serial and old.serial != new.serial:
                self.shared_names.add(new.host)
            if self._recency(new) < self._recency(old):
                return
        self.newest[node] = new

    def _recency(self, report: NodeReport) -> tuple[bool, float]:
        return (report.time <= self.latest, report.time.timestamp()) if report.time else (False, 0)


def _subject(configuration: bytes) -> Subject:
    env, workload, expect_gpus = json.loads(configuration)
    return Subject(
        scrubbed(read_environment({"schema_version": SCHEMA_VERSION, "environment": env})),
        decode(Workload, workload, "workload"),
        decode(Policy, {"expect_gpus": expect_gpus}, "policy").expect_gpus,
    )


def _take_text(record: object, key: str) -> str | None:
    """Remove a text from a JSON object. A value of the wrong kind stays, for the decoder to refuse."""
    return str(record.pop(key)) if isinstance(record, dict) and type(record.get(key)) in (str, int) else None


def _anonymise(env: Json) -> str | None:
    """Remove what differs between machines that are built alike, and return the first GPU's UUID."""
    host, gpus = env.get("host"), env.get("gpus")
    host = host if isinstance(host, dict) else {}
    gpus = [gpu for gpu in gpus if isinstance(gpu, dict)] if isinstance(gpus, list) else []
    for size in ("memory_mib", "shm_mib"):
        if type(host.get(size)) is int and host[size] >= 1024:
            host[size] -= host[size] % _MEMORY_STEP_MIB
    if isinstance(bus := host.get("pci_gpus"), dict):
        host["pci_gpus"] = {str(index): holder for index, holder in enumerate(bus.values())}
    steps = env.get("probe")
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict) and step.get("statement"):
            step.pop("output", None)  # packages log times and process numbers as they are imported
    serial = gpus[0].get("uuid") if gpus else None
    variables = host.get("variables")
    chosen_by_uuid = isinstance(variables, dict) and "GPU-" in str(variables.get("CUDA_VISIBLE_DEVICES"))
    for gpu in gpus:
        gpu.pop("bus_id", None)
        if not chosen_by_uuid:
            gpu.pop("uuid", None)
    return serial if isinstance(serial, str) else None
