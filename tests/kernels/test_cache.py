import shutil
from collections import namedtuple

import numba
import numpy as np
import pytest

import umaxent_bench as ub
from tests.support import ROOT, python
from umaxent_bench.kernels.extensions import lanes

pytestmark = pytest.mark.slow

CALLER = """
from .extensions.jit import kernel
from .callee import value

@kernel
def twice():
    return 2 * value()
"""
CALLEE = "from .extensions.jit import kernel\n\n@kernel\ndef value():\n    return {}\n"
PROBE = "from copied.caller import twice; print(twice(), sum(twice.stats.cache_hits.values()))"


@pytest.fixture
def kernels(tmp_path):
    package = tmp_path / "copied"
    package.mkdir()
    shutil.copytree(
        ROOT / "umaxent_bench/kernels/extensions",
        package / "extensions",
        ignore=shutil.ignore_patterns("__*"),
    )
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    return package


def test_the_cache_is_used_until_a_callee_in_another_file_changes(kernels):
    assert python(PROBE, kernels.parent) == "2 0"
    assert python(PROBE, kernels.parent) == "2 1"
    (kernels / "callee.py").write_text(CALLEE.format(50))
    assert python(PROBE, kernels.parent) == "100 0"


def test_kernels_run_where_no_cache_can_be_written(kernels):
    blocker = kernels / "__pycache__"
    blocker.write_text("")  # A file where each folder should be stops root too.
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "below"))
    assert python(PROBE, kernels.parent, **blocked) == "2 0"
    assert not list(kernels.parent.rglob("*.kernel"))


def test_a_second_process_compiles_nothing():
    code = """
from numba.core import event
import numpy as np, umaxent_bench as ub
with event.install_recorder("numba:compile") as compiled:
    for estimator in ("likelihood", "em"):
        ub.fit_maxent([[0.0], [1.0]], [1, 2], [[0.9, 0.1], [0.2, 0.8]], prior_std=1, estimator=estimator)
        mdp = ub.MDP(np.array([np.eye(2)] * 2), [1, 0], horizon=2)
        ub.fit_irl(mdp, [[0, 1]], prior_std=1, estimator=estimator)
print(len(compiled.buffer))
"""
    python(code)
    assert python(code) == "0"


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:-9], lambda content: content[:900] + b"?" * 9 + content[909:]],
)
def test_a_damaged_entry_is_compiled_again(kernels, damage):
    python(PROBE, kernels.parent)
    for path in kernels.rglob("*.kernel"):
        path.write_bytes(damage(path.read_bytes()))
    assert [python(PROBE, kernels.parent) for _ in range(2)] == ["2 0", "2 1"]


def test_one_entry_cannot_be_taken_for_another(kernels):
    python(PROBE, kernels.parent)
    first, second = kernels.rglob("*.kernel")
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert python(PROBE, kernels.parent) == "2 0"


def test_a_full_disk_does_not_fail_a_kernel(kernels):
    full = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); "
    )
    assert python(full + PROBE, kernels.parent, PYTHONDONTWRITEBYTECODE="1") == "2 0"
    assert not list(kernels.rglob("__pycache__/*"))


def test_a_users_own_named_tuples_still_compile():
    ub.fit_maxent([[0], [1]], [1, 2], prior_std=1)
    road = namedtuple("Road", "curvature evaluate em_step")(1.0, 2.0, 4.0)
    assert numba.njit(lambda road: road.curvature + road.evaluate + road.em_step)(road) == 7


def test_the_vector_exp_and_log():
    @numba.njit
    def apply(table):
        like = lanes.lanes_of(lanes.ONES)
        lanes.store(table, 0, lanes.exp(lanes.load(table, 0, like)))
        lanes.store(table, 1, lanes.log(lanes.load(table, 1, like)))

    powers = np.r_[-np.inf, 0, -np.geomspace(1e-9, 700, lanes.WIDTH - 2)]
    numbers = np.r_[1, 1 + 1e-12, 2**0.5, np.geomspace(1e-300, 1e300, lanes.WIDTH - 3)]
    apply(table := np.array([powers, numbers]))
    np.testing.assert_allclose(table, [np.exp(powers), np.log(numbers)], rtol=5e-16)


def test_a_subjects_edit_reaches_the_shared_kernels_but_not_another_subjects(tmp_path):
    package = shutil.copytree(
        ROOT / "umaxent_bench", tmp_path / "umaxent_bench", ignore=shutil.ignore_patterns("__pycache__")
    )
    folders = ["kernels", "agents/kernels", "routes/kernels"]
    code = "from umaxent_bench.kernels.extensions.cache import _SHARED, _fingerprint\n"
    code += f"print(*(_fingerprint(_SHARED.parent / one) for one in {folders}))"

    def changed_by(file):
        before = python(code, tmp_path).split()
        (package / file).write_text((package / file).read_text(encoding="utf-8") + "\n", encoding="utf-8")
        return [old != new for old, new in zip(before, python(code, tmp_path).split(), strict=True)]

    assert changed_by("agents/kernels/matching.py") == [True, True, False]
    assert changed_by("kernels/extensions/lanes.py") == [True, True, True]


def test_a_host_with_other_registers_does_not_read_the_cache(kernels):
    mocked = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = {}
binding.get_host_cpu_features = lambda: features
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    found = [python(mocked.format(wide) + PROBE, kernels.parent, **generic) for wide in (True, False, True)]
    assert found == ["2 0", "2 0", "2 1"]
