"""The numbers in a function's machine code, which is where libraries keep the version that they report.

This is no disassembler: it finds every instruction of a few forms, and some bytes that only look like one. Callers
keep the numbers that make sense, and believe them only where one is left.
"""

import re
import struct

from envaudit.elf.headers import AARCH64, X86_64, Elf, UnreadableElf
from envaudit.elf.symbols import Symbols

_MAX_FUNCTION_BYTES = 4096
_CALLEE_BYTES = 32


def constants_in(symbols: Symbols, function: str, *, callees: bool = False) -> set[int]:
    """What an exported function moves into registers or memory; with `callees`, also what those it calls start with."""
    elf, found = symbols.elf, symbols.definition(function)
    if found is None or elf.machine not in _SCANNERS:
        return set()
    scan, (address, size) = _SCANNERS[elf.machine], found
    start = elf.offset(address)
    numbers, calls = scan(elf.data[start : start + min(size, _MAX_FUNCTION_BYTES)])
    for distance in calls if callees else ():
        try:
            start = elf.offset(address + distance)
        except UnreadableElf:
            continue
        numbers |= scan(elf.data[start : start + _CALLEE_BYTES])[0]
    return numbers


def returned_words(elf: Elf, address: int, count: int) -> tuple[int, ...]:
    """The result of an x86-64 function that only returns a constant of `count` 64-bit words. Empty for any other."""
    start = elf.offset(address)
    words: dict[int, int] = {}
    code = elf.data[start : start + 64] if elf.machine == X86_64 else b""
    for store in re.finditer(rb"(?s)\x48\xc7(?:\x07|\x47(.))(....)", code):  # movq $N, OFFSET(%rdi)
        words.setdefault((store[1] or b"\0")[0], int.from_bytes(store[2], "little"))
    if pair := re.match(rb"(?s)(?:\xf3\x0f\x1e\xfa)?\x66\x0f\x6f\x05(....)", code):  # movdqa CONSTANT(%rip), %xmm0
        constant = address + pair.end() + int.from_bytes(pair[1], "little", signed=True)
        words[0], words[8] = elf.unpack(struct.Struct("<QQ"), elf.offset(constant))
    offsets = range(0, 8 * count, 8)
    return tuple(words[offset] for offset in offsets) if words.keys() >= set(offsets) else ()


def _scan_x86(code: bytes) -> tuple[set[int], list[int]]:
    """`mov $N, %eax` and `movl $N, (%reg)`; and the targets of `call`, from the start of the code."""
    moves = re.findall(rb"(?s)(?=(?:\xb8|\xc7[\0-\3\6\7])(....))", code)
    calls = re.finditer(rb"(?s)\xe8(?=(....))", code)
    return (
        {int.from_bytes(move, "little") for move in moves},
        [call.end(1) + int.from_bytes(call[1], "little", signed=True) for call in calls],
    )


def _scan_arm(code: bytes) -> tuple[set[int], list[int]]:
    """`movz`, with the `movk` that gives it a high half; and the targets of `bl`."""
    numbers, calls, low = set(), [], {}
    for index, (word,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        register, value = word & 31, word >> 5 & 0xFFFF
        if word & 0x7FE00000 == 0x52800000:
            low[register] = value
            numbers.add(value)
        elif word & 0x7FE00000 == 0x72A00000 and register in low:
            numbers.discard(low[register])
            numbers.add(value << 16 | low[register])
        elif word >> 26 == 0x25:
            calls.append(4 * (index + (word & 0x1FFFFFF) - (word & 0x2000000)))
    return numbers, calls


_SCANNERS = {X86_64: _scan_x86, AARCH64: _scan_arm}
