import pytest

import umaxent_bench as ub
from tests.support import suite_file

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def run(tmp_path):
    def folder(name, options="", extra="", **changes):
        methods = f"[[methods]]\nname = 'uMaxEnt'\noptions = {{ {options} }}\n{extra}"
        ub.run_suite(
            suite_file(tmp_path, methods=methods, sizes=[10, 10**6], **{"trials": 30} | changes),
            out=tmp_path / name,
            jobs=1,
        )
        return tmp_path / name

    return folder


def test_a_loss_of_accuracy_fails_and_a_gain_does_not(cli, run):
    exact, sloppy = run("exact"), run("sloppy", "tol = 1e-2")
    done = cli("compare", exact, sloppy)
    assert (done.status, "Accuracy regression: uMaxEnt, kld" in done.out) == (3, True)
    assert cli("compare", exact, sloppy, "--tolerance", 5).status == 0
    done = cli("compare", sloppy, exact)
    assert (done.status, "better" in done.out) == (0, True)


def test_what_has_no_partner_is_reported(cli, run):
    done = cli("compare", run("base", extra="[[methods]]\nname = 'Inf Obs'"), run("new", trials=32))
    assert done.status == 0
    assert "Inf Obs is only in the base run" in done.out
    assert "4 rows of the new run have no partner" in done.out


def test_other_data_is_never_paired(cli, run):
    done = cli("compare", run("base"), run("new", seed=1))
    assert (done.status, "nothing can be compared" in done.err) == (2, True)


def test_new_failures_are_a_regression(cli, run):
    with pytest.warns(UserWarning, match="60 fits failed"):
        broken = run("new", "tol = -1")
    done = cli("compare", run("base"), broken)
    assert (done.status, "uMaxEnt, failed fits" in done.out) == (3, True)


@pytest.mark.slow
def test_folders_without_trials_are_compared_by_their_summaries(cli, run):
    base = run("base", trials=200)
    (base / "trials.csv").unlink()
    assert cli("compare", base, run("other", seed=1, trials=200)).status == 0
    assert cli("compare", base, run("bad", "tol = 1.0", trials=200)).status == 3
