"""Reads a cubin's machine code, through the CUDA toolkit's cuobjdump.

An instruction whose time varies raises one of six counters, the scoreboards, until its result is
written. ptxas must make each reader of that result wait: until the counter is 0, by a bit in the
reader's own encoding, or until it is at most N, by the instruction `DEPBAR.LE SBi, N`.
"""

import collections
import re
import subprocess
from typing import NamedTuple


class Instruction(NamedTuple):
    address: int
    text: str
    scoreboard: int  # which it raises until its result is written
    waits: int  # for these scoreboards, as bits

    @property
    def target(self):
        jump = re.search(r"\b(?:BRA|CALL)\b.*0x(\w+)", self.text)
        return int(jump[1], 16) if jump else None


def functions(cubin):
    """A list of instructions for each kernel."""
    listing = subprocess.check_output(["cuobjdump", "-sass", cubin], text=True)
    line = r"/\*(\w{4,5})\*/\s+(.*?) ?;\s+/\* \w+ \*/\s+/\* (\w+) \*/"
    return [
        [
            Instruction(int(at, 16), text, int(high, 16) >> 46 & 7, int(high, 16) >> 52 & 63)
            for at, text, high in re.findall(line, function)
        ]
        for function in listing.split("Function :")[1:]
    ]


def loops(cubin):
    """The text of each loop."""
    return [
        " ".join(x.text for x in code if last.target <= x.address <= last.address)
        for code in functions(cubin)
        for last in code
        if last.target is not None
    ]


def _operands(text):
    """The registers of each operand, from the result on. Only a DMMA's are listed in full: any
    other wide operand is aligned, so it starts inside a DMMA's result if it overlaps it."""
    names = re.findall(r"\bR(\d+|Z)\b", text)
    rows = 2 if "DMMA.16x" in text else 1
    widths = [4 * rows, 2 * rows, 2, 4 * rows] if "DMMA" in text else [1] * len(names)
    return [
        set() if name == "Z" else set(range(int(name), int(name) + width))
        for name, width in zip(names, widths, strict=True)
    ]


def _unsafe_successor(code, start, targets):
    """What reads the result of the DMMA at `start`, or branches, before a wait for it; or None."""
    result = _operands(code[start].text)[0]
    # DMMAs end in order, so a wait for a later one covers this one too.
    raised = collections.Counter([code[start].scoreboard])
    for this in code[start + 1 :]:
        if this.address in targets:
            return this
        counted = re.match(r"DEPBAR.LE SB(\d), 0x(\w+)", this.text)
        if counted and raised[int(counted[1])] > int(counted[2], 16):
            return None
        if any(this.waits >> scoreboard & 1 for scoreboard in raised):
            return None
        if this.target is not None or any(result & each for each in _operands(this.text)):
            return this
        if this.text.startswith("DMMA"):
            raised[this.scoreboard] += 1
    return None


def missing_waits(cubin):
    """Each f64 tensor-core product that is used, or meets a branch, before it is waited for.

    ptxas can lose a wait that belongs on the other side of a branch, so none may be left to it.
    """
    found = []
    for code in functions(cubin):
        targets = {each.target for each in code}
        for start, this in enumerate(code):
            if "DMMA" in this.text and (then := _unsafe_successor(code, start, targets)):
                found.append(f"{this.address:x} {this.text} -> {then.address:x} {then.text}")
    return found
