"""Prometheus's text format, as node_exporter's textfile collector takes it: gauges, and no sample timestamps."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone

from envaudit.report.plain import printable

MAX_LABEL_LENGTH = 120
MAX_LABEL_VALUES = 50
OTHER = "other"

Sample = tuple[Mapping[str, str], int]
Metric = tuple[str, str, list[Sample]]
"""Its name, its help text and its samples."""


def gauges(prefix: str, common: Mapping[str, str], metrics: Iterable[Metric]) -> str:
    """Every sample also gets the `common` labels."""
    return "".join(
        _gauge(prefix + name, meaning, (({**common, **labels}, value) for labels, value in samples))
        for name, meaning, samples in metrics
    )


def _gauge(name: str, meaning: str, samples: Iterable[Sample]) -> str:
    """One metric. Samples with the same labels are added up, since a repeated series spoils the whole file."""
    series: Counter[str] = Counter()
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_label_value(text)}"' for label, text in labels.items())
        series[f"{{{pairs}}}" if pairs else ""] += value
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
    lines += (f"{name}{labels} {value}" for labels, value in series.items())
    return "\n".join(lines) + "\n"


def _label_value(text: str) -> str:
    text = printable(text)
    if len(text) > MAX_LABEL_LENGTH:  # the checksum keeps two long paths apart
        text = f"{text[: MAX_LABEL_LENGTH - 9]}~{zlib.crc32(text.encode()):08x}"
    return text.replace("\\", "\\\\").replace('"', '\\"')


def bounded(values: Iterable[str]) -> dict[str, str]:
    """The label for each value: itself for the first few, and `other` for the rest."""
    return {value: value if index < MAX_LABEL_VALUES else OTHER for index, value in enumerate(dict.fromkeys(values))}


def moment(text: str) -> datetime | None:
    """The time that an ISO 8601 text names, taken as UTC unless it says otherwise."""
    try:
        parsed = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)


def unix_time(text: str | None) -> int:
    """Seconds since 1970, of the present where the text names no time."""
    return int((moment(text or "") or datetime.now(timezone.utc)).timestamp())
