"""One GPU from named fields. `-q`, the XML and the CSV name the same things in three ways."""

import re
from collections.abc import Mapping

from envaudit.model.snapshot import Gpu

_FLAGS = {
    "reset-required": r"(gpu_)?reset_status_reset_required|gpu_recovery_action",
    "retirement-pending": r"retired_pages_pending\w*",
    "remap-pending": r"remapped_rows_(remapped_row_)?pending",
    "remap-failed": r"remapped_rows_(remapped_row_|remapping_)?failure(_occurred)?",
}
_RAISED = re.compile(r"yes|(gpu )?reset|(node )?reboot|drain and reset", re.IGNORECASE)
_UNCORRECTED = r"ecc_errors_(volatile_(\w+_uncorrectable\w*|double_bit_total)|uncorrected_volatile_total)"
_NO_VALUE = re.compile(r"\[.*\]|N/A|ERR!|Unknown Error|GPU is lost|GPU requires reset|")


def key(label: str) -> str:
    """`memory_total` from `memory.total [MiB]`."""
    return re.sub(r"[^a-z0-9]+", "_", label.partition("[")[0].lower()).strip("_")


def compute_mode(text: str) -> str | None:
    modes = {"default": "default", "e. ": "exclusive", "exclusive": "exclusive", "prohibited": "prohibited"}
    return next((mode for start, mode in modes.items() if text.lower().startswith(start)), None)


def gpu_from(fields: Mapping[str, str], mig_instances: int | None = None) -> Gpu:
    def value(*names: str) -> str:
        return next((fields[name] for name in names if not _NO_VALUE.fullmatch(fields.get(name, ""))), "")

    # A spreadsheet drops the zero of 12.0, and may write a decimal comma and thousands separators.
    capability = re.fullmatch(r"(\d{1,2})(?:[.,](\d)0*)?", value("compute_cap"))
    memory = re.match(r"\d{1,9}", re.sub(r"[,.' ](?=\d{3})", "", value("memory_total", "fb_memory_usage_total")))
    mig = {"Enabled": True, "Disabled": False}.get(value("mig_mode_current", "mig_mode_current_mig"))
    return Gpu(
        name=value("product_name", "name", "gpu_name") or None,
        capability=f"{capability[1]}.{capability[2] or 0}" if capability else None,
        memory_mib=int(memory[0]) if memory else None,
        uuid=value("uuid", "gpu_uuid") or None,
        bus_id=value("pci_bus_id", "gpu_bus_id") or None,
        mig=mig,
        mig_instances=mig_instances if mig else None,
        compute_mode=compute_mode(value("compute_mode")),
        faults=_faults(fields) or None,
    )


def _faults(fields: Mapping[str, str]) -> tuple[str, ...]:
    found = []
    for name, value in fields.items():
        if "GPU is lost" in value:
            found.append("lost")
        elif "GPU requires reset" in value:
            found.append("reset-required")
        elif _RAISED.fullmatch(value):
            found += [fault for fault, pattern in _FLAGS.items() if re.fullmatch(pattern, name)]
        elif value.isdecimal() and value.strip("0") and re.fullmatch(_UNCORRECTED, name):
            found.append("uncorrected-ecc")
        elif name == "fabric_state" and value == "In Progress":
            found.append("fabric-not-ready")
    return tuple(dict.fromkeys(found))
