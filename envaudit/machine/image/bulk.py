"""The parts of a very large library that are seldom read, told from its name and its first page.

A wrong guess costs only time: `Elf` knows what was left out, and has the layer decompressed again if it needs that.
"""

from __future__ import annotations

import re
import struct

from envaudit.elf.headers import Span

HEAD_BYTES = 4096
SMALLEST_LIBRARY = 64 << 20
_SMALLEST_PART = 16 << 20
_TABLES_ONLY = (
    rb"/lib(torch_cpu|triton|nvrtc|nvJitLink|nvperf_host|cu(rand|fft|solver(Mg)?|sparse(Lt)?)"
    rb"|cudnn_(ext|heuristic|engines_(tensor_ir|runtime_compiled)))\.[^/]*$"
)
"""No check reads these libraries' code, constants or kernels: only the loader's tables, which lie near their start."""
_ENDS = 1 << 20
"""Kept at both ends of the file, and before the table of sections, where linkers put the sections' names."""
_HEADER = struct.Struct("<6s26xQQ8xH")
_SEGMENT = struct.Struct("<IIQ16xQ16x")
_PT_LOAD, _PT_DYNAMIC = 1, 2
_READ_ONLY = 4


def bulk(name: bytes, head: bytes, size: int) -> list[Span]:
    """Its code and variables where they have segments of their own, and its debugging data. In the file's order."""
    tables_only = re.search(_TABLES_ONLY, name)
    if (size < SMALLEST_LIBRARY and not tables_only) or size < _SMALLEST_PART or len(head) < HEAD_BYTES:
        return []
    kind, segments_at, sections_at, count = _HEADER.unpack_from(head)
    table = head[segments_at : segments_at + count * _SEGMENT.size]
    if kind != b"\x7fELF\2\1" or len(table) != count * _SEGMENT.size:
        return []
    segments = [(kind, flags, Span(*at)) for kind, flags, *at in _SEGMENT.iter_unpack(table)]
    dynamic = [span for kind, _, span in segments if kind == _PT_DYNAMIC]
    loads = [(flags, span) for kind, flags, span in segments if kind == _PT_LOAD]
    kept = [Span(0, _ENDS), Span(size - _ENDS, _ENDS), Span(max(0, sections_at - _ENDS), 2 * _ENDS), *dynamic]
    if tables_only:
        kept += [Span(0, _ENDS + size // 16), *(span for _, span in loads if span.size < _SMALLEST_PART // 2)]
    else:
        kept += [span for flags, span in loads if not _seldom_read(flags, span, dynamic)]
    return _between(kept, size)


def _seldom_read(flags: int, segment: Span, dynamic: list[Span]) -> bool:
    """The loader's tables lie in the first segment, or where patchelf put them: in a small one, or by `.dynamic`."""
    holds_tables = segment.start == 0 or any(segment.start <= each.start < segment.end for each in dynamic)
    return flags != _READ_ONLY and segment.size >= 2 * _SMALLEST_PART and not holds_tables


def _between(kept: list[Span], size: int) -> list[Span]:
    gaps, reached = [], 0
    for span in sorted(kept):
        if (gap := min(span.start, size) - reached) >= _SMALLEST_PART:
            gaps.append(Span(reached, gap))
        reached = max(reached, span.end)
    return gaps
