import gc
from functools import cache

import pytest
from hypothesis import settings

from envaudit import knowledge
from envaudit.explain import prefilter
from envaudit.knowledge.matrices import Matrices
from tests.support import ROUNDS

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40 * ROUNDS)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The test that builds an image of a real torch takes longest by far, so the others run beside it."""
    items.sort(key=lambda item: not (item.get_closest_marker("real") and item.get_closest_marker("system")))


def pytest_collection_finish():
    """The modules and tests live to the end, so the garbage collector need not go through them again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def shared_knowledge():
    """The bundled matrices and the patterns are parsed once, and not for each of the thousands of commands."""
    bundled = Matrices()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(knowledge, "Matrices", lambda sites: Matrices(sites) if sites else bundled)
        patch.setattr(prefilter, "required_words", cache(prefilter.required_words))
        yield
