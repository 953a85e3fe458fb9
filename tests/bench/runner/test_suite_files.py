import pytest

from tests.support import plug_in, suite_file


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials = 3", "trails = 3", "trails: unknown key; did you mean 'trials'?"),
        ("horizon = 10", "horizen = 10", "scenario.horizen: unknown key; did you mean 'horizon'?"),
        (
            'name = "ML"',
            'name = "ML"\noption = {}',
            "methods[2].option: unknown key; did you mean 'options'?",
        ),
        ('name = "ML"', 'name = "woerr"', "did you mean 'WOERR'?"),
        ('name = "ML"', 'name = "TRUE"', "two are named 'TRUE'"),
        ('name = "ML"', 'name = "ML"\noptions = { tool = 1 }', "unexpected keyword argument 'tool'"),
        ('name = "ML"', 'name = "x"\ncall = "absent.py:f"', "method 'x': cannot load 'absent.py:f'"),
        ('name = "ML"', 'name = "x"\ncall = "absent:f"', "no Python module named 'absent'"),
        ("trials = 3", "trials = 1000000000000", "1,000,000,000,000, above the limit of 1,000,000"),
        ("trials = 3", "trials = 1000000", "trials * sizes * methods is 40,000,000, above the limit"),
        ("trials = 3", "trials = true", "trials: Input should be a valid integer"),
        ("trials = 3", "trials = ", "line 8"),
        (
            "horizon = 10",
            "horizon = 1000000000",
            "scenario.horizon: Input should be less than or equal to 5000",
        ),
        ("sizes = [4, 64]", "sizes = [4, 1e12]", "the largest size * horizon is"),
        ("low = 0.6", "low = nan", "scenario.noise.low"),
        ('". ^ . .",', '". ^ .",', "scenario.map: row 2 has 3 cells"),
        ('"T . . 1",', '". . . 1",', "exactly one 'T'"),
        ("[0.1, 0.1, 0.1, 0.1],", "", "no_ping must have the map's shape"),
        ('experiment = "ile"', 'experiment = "il"', "did you mean 'ile'?"),
        ("format = 1", "format = 2", "this release reads format 1"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(cli, tmp_path, old, new, message):
    suite = suite_file(tmp_path, "ile")
    suite.write_text(suite.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    done = cli("run", suite, "--out", tmp_path / "out")
    assert (done.status, message in done.err) == (2, True), done.err
    assert not (tmp_path / "out").exists()


def test_a_plug_in_that_cannot_be_imported(cli, tmp_path):
    done = cli(
        "run", suite_file(tmp_path, methods=plug_in(tmp_path, "def method(:")), "--out", tmp_path / "out"
    )
    assert (done.status, "SyntaxError" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kdl"], "did you mean 'kld'?"),
        (["bus"], "needs --data PATH"),
        (["bus", "--data", "absent.csv"], "absent.csv: No such file"),
        (["kld", "--jobs", "0"], "jobs must be a whole number of at least 1"),
    ],
)
def test_bad_arguments(cli, arguments, message):
    done = cli("run", *arguments)
    assert (done.status, message in done.err) == (2, True), done.err
