import gc
import os
import sys
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("sample", max_examples=20, derandomize=True, **_common)
settings.register_profile("quick", max_examples=100, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=3000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

_directories = count()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Nearly all that is made here stays, so the collector would search it in vain."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """Hides from the collector what pytest and earlier modules keep. Each `gc.collect()` would walk it for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def tmp_path(request, tmp_path_factory):
    """pytest's own fixture lists the directories of all earlier tests to number the next."""
    return tmp_path_factory.mktemp(f"{request.node.originalname[:26]}{next(_directories)}", numbered=False)


@pytest.fixture
def scratch(tmp_path):
    """A directory that does not exist yet, and so is removed with the spill that is written to it."""
    return tmp_path / "spill"


@pytest.fixture
def eager_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)
