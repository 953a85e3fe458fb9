"""Drawn scenarios keep what the paper fixes, and only real effects are named as deciding."""

import numpy as np
import pandas as pd
import pytest

import umaxent_bench as ub
from tests.support import ROOT, suite_file
from umaxent_bench.bench.experiments.claims import VERDICTS
from umaxent_bench.bench.robustness import judging, scenarios
from umaxent_bench.bench.robustness.deciders import deciders
from umaxent_bench.bench.runner.suite import parse_suite, read_suite

pytestmark = pytest.mark.slow


def test_every_scenario_keeps_what_the_paper_fixes():
    for number in range(60):
        drawn = scenarios.draw("ile", 0, number, 1)
        scenario = parse_suite(drawn.suite, "")[1].scenario
        terrain = scenario.terrain()
        channel = terrain.channel(scenario.noise["low"])
        assert (channel.shape, scenario.move_success) == ((11, 12), 0.9)
        assert np.flatnonzero(channel[:, -1] == channel[:, -1].max()).tolist() == [terrain.state("2")]
        hidden = terrain.missed[terrain.state("1")] > drawn.values["no ping in view"]
        assert hidden == ("shadow" in drawn.values["map"])


@pytest.mark.parametrize("name", ["kld", "ile"])
def test_every_value_marked_as_reconstructed_is_varied(name):
    def flat(suite):
        options = {key: value for entry in suite.methods for key, value in entry.options.items()}
        return suite.scenario | options | {"sizes": suite.sizes}

    drawn = [flat(parse_suite(scenarios.draw(name, 0, number, 1).suite, "")[0]) for number in range(12)]
    constant = {
        key
        for key in flat(read_suite(ROOT / f"suites/{name}.toml")[0])
        if len({repr(one[key]) for one in drawn}) == 1
    }
    assert constant == (
        {"move_success", "learner_sigma_factor", "learner_slip_factor"} if name == "ile" else set()
    )


def values(rng):
    return pd.DataFrame(
        {"prior": rng.uniform(0, 10, 100), "reading": rng.choice(["named", "argmax"], 100)}
        | {f"idle {number}": rng.random(100) for number in range(10)}
    )


def test_the_values_that_decide_are_found_in_order():
    table = values(np.random.default_rng(0))
    first, second = deciders(
        table, (table["prior"] >= 6) & ((table["reading"] == "named") | (table["idle 0"] < 0.2))
    )
    assert (first.value, second.inside, second.outside) == ("prior", "reading: named", "reading: argmax")
    assert first.inside.endswith("or more")
    assert table["prior"][first.members].min() == pytest.approx(6, abs=0.5)


def test_chance_is_seldom_taken_for_a_cause():
    rng = np.random.default_rng(1)
    assert sum(bool(deciders(values(rng), rng.random(100) < 0.4)) for _ in range(40)) <= 5
    assert deciders(values(rng), np.ones(100, bool)) == []


def test_a_scenario_gets_the_verdicts_that_its_suite_would(tmp_path, no_figures):
    suite = suite_file(tmp_path, "kld", trials=25, sizes=[10, 100, 1000, 10000], prior_std=0.5)
    ub.run_suite(suite, out=tmp_path / "out", jobs=1)
    judged = judging.judge(scenarios.Scenario({}, read_suite(suite)[0].model_dump()))
    claims = pd.read_csv(tmp_path / "out/claims.csv")
    assert [claim["measured"] for claim in judged["claims"]] == claims["measured"].tolist()
    assert judged["fits"] == 25 * 4 * 3


def test_the_command_writes_its_folder_and_resumes(cli, tmp_path, monkeypatch):
    arguments = ["robustness", "--out", tmp_path, "--scenarios", 2, "--trials", 1, "--jobs", 1]
    done = cli(*arguments)
    shares = pd.read_csv(tmp_path / "shares.csv")
    assert (done.status, done.out.count("undecided 100%")) == (0, 11)
    assert shares["number"].tolist() == [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8]
    assert (shares[list(VERDICTS)].sum(axis=1) == 1).all()
    assert (tmp_path / "robustness.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr("umaxent_bench.bench.robustness.study.judge", None)
    assert cli(*arguments).out == done.out
    assert "scenarios must be" in cli("robustness", "--out", tmp_path, "--scenarios", 0).err
