"""The targets of tools/fuzz on seeded mutations, which need no atheris."""

from random import Random

import pytest

from tests.binaries.compiling import needs_gcc
from tests.fuzz.seeds import SEEDS
from tests.support import ROUNDS
from tools.fuzz.mutation import mutate
from tools.fuzz.targets import TARGETS

INPUTS = {"elf": 100, "fatbin": 100, "ldcache": 100, "config": 60, "code": 40, "snapshot": 4, "fleet": 4}


@needs_gcc
@pytest.mark.rounds
@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_is_read_or_refused(name, tmp_path):
    random, seeds = Random(name), SEEDS[name](tmp_path)
    for _ in range(INPUTS.get(name, 12) * ROUNDS):
        data = mutate(random.choice(seeds), random, seeds)
        (tmp_path / "last-input").write_bytes(data)
        TARGETS[name](data, tmp_path)
