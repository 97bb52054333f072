"""Plants a mutant in the emulator's copy of a kernel's text: plant.py NAME SOURCE."""

import sys
from pathlib import Path

from mutants import MUTANTS

mutant = MUTANTS[sys.argv[1]]
source = Path(sys.argv[2])
# A kernel's text names each device file where it starts. It need not hold them all.
before, heading, rest = source.read_text().partition(f"// ==== device/{mutant.file} ====")
rest, count = mutant.plant(rest)
if heading and not count:
    sys.exit("the library was built from other device files")
source.write_text(before + heading + rest)
