"""The pytest plug-in. It reports the benchmarks that it has collected, and runs each on request."""

import json
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from .fixture import Benchmark, Channel, Message
from .imports import import_only_from

_LONGEST_MESSAGE = 200


class _Fixture:
    """A plug-in of its own, since the fixture that is registered last is the one that a test gets."""

    def __init__(self, channel: Channel, project: Path) -> None:
        self._channel = channel
        self._project = project
        self.latest: Benchmark | None = None

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        self.latest = Benchmark(request.node, self._channel, self._project)
        return self.latest


class _Plugin:
    def __init__(self, channel: Channel, project: Path) -> None:
        self._channel = channel
        self._project = project
        self._fixture = _Fixture(channel, project)
        self._errors: dict[str, str] = {}  # By the file that could not be collected.
        self._outcome: Message = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        early_config.known_args_namespace.no_cov = True  # Coverage would be timed too.
        try:
            return (yield)
        except Exception as error:
            self._channel.ask({"benchmarks": {}, "errors": {"conftest.py": self._in_words(error)}})
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, int, int]:
        """The project's settings may ask for pytest-xdist's processes."""
        vars(config.option).update(numprocesses=0, dist="no", tx=[])
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """pytest-benchmark has declared its options and hooks, which the project may use, and may now go."""
        if config.pluginmanager.has_plugin("benchmark"):
            config.pluginmanager.unregister(name="benchmark")
        config.pluginmanager.register(self._fixture)
        config.addinivalue_line(
            "markers", "benchmark: pytest-benchmark's settings, which the tracker ignores"
        )
        config.addinivalue_line(
            "markers", "benchmark_name(name): the name under which a benchmark is tracked"
        )

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object]
    ) -> None:
        assert call.excinfo is not None
        if isinstance(node, pytest.Item):
            self._outcome.setdefault("failure", self._in_words(call.excinfo.value))
        else:
            self._errors[node.nodeid] = self._in_words(call.excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped:
            self._outcome["skipped"] = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {
            _name_of(item): item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())
        }
        reply: Message = {
            "benchmarks": {name: item.nodeid for name, item in items.items()},
            "errors": self._errors,
        }
        while (request := self._channel.ask(reply))["do"] == "start":
            self._outcome, self._fixture.latest = {"is_over": True}, None
            item = items[request["name"]]
            # pytest keeps the fixtures that the next test shares.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(request["next"]))
            reply = self._outcome | {"extra_info": getattr(self._fixture.latest, "extra_info", {})}

    def _in_words(self, error: BaseException) -> str:
        while type(error).__module__.startswith("_pytest") and error.__cause__:
            error = error.__cause__
        text = " ".join(f"{type(error).__name__}: {error}".split())
        return text.replace(f"{self._project}/", "")[:_LONGEST_MESSAGE]


def _name_of(item: pytest.Item) -> str:
    marker = item.get_closest_marker("benchmark_name")
    return str(marker.args[0]) if marker else item.nodeid


def main() -> None:
    """The one argument is JSON, which describes the copy of the project."""
    channel, tree = Channel(), json.loads(sys.argv.pop())
    project = Path(tree["folder"])
    import_only_from(project, Path(tree["original"]), tree["modules"], tree["import_path"])
    options = [f"--rootdir={project}", f"--confcutdir={project}", "--capture=no", "--tb=no", "--quiet"]
    pytest.main([*options, "--continue-on-collection-errors", *tree["paths"]], [_Plugin(channel, project)])
