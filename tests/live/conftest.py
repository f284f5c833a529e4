import os
from contextlib import ExitStack

import pytest
from flink import VERSIONS, Flink

pytest.register_assert_rewrite("restores", "changes", "kafka_groups")

# Every JVM here is short-lived, Maven and javac too, so it gains nothing from the slower compiler or from collecting
# garbage while it loads its classes.
_QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group runs on one worker. So the "servers" run one at a time, and a module captures once on each Flink."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            item.add_marker(pytest.mark.xdist_group(item.path.stem + parameters.get("flink", "")))


@pytest.fixture(scope="session", autouse=True)
def _quick_jvms():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"{_QUICK_START} {os.environ.get('JAVA_TOOL_OPTIONS', '')}")
        yield


@pytest.fixture(scope="session", params=VERSIONS)
def flink(request):
    return Flink(request.param)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    import kafka_server  # here, so that the other tests run without confluent-kafka

    with kafka_server.running(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack
