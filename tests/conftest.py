from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def _own_state_folder(tmp_path_factory):
    """Keys and positions made by tests stay out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SANDLATCH_HOME", str(tmp_path_factory.mktemp("home")))
        # Jars are costly to fetch again, so this one is kept between runs.
        patch.setenv("XDG_CACHE_HOME", str(Path(__file__).parents[1] / ".tools/cache"))
        yield
