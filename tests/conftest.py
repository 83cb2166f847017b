from hypothesis import settings

from tests.support import ROUNDS

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=80 * ROUNDS)
settings.load_profile("seeded")
