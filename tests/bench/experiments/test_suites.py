"""Small runs of the built-in suites."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT, real_data, suite_file
from umaxent_bench.bench.runner.suite import read_suite

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]


def test_kld_is_the_divergence_from_the_truth():
    trial = read_suite(ROOT / "suites/kld.toml")[1].draw(0, {}, 0)
    weights = np.arange(trial.features.shape[1]) / 4
    learned = np.exp(trial.features @ weights) / np.exp(trial.features @ weights).sum()
    for answer in (weights, ub.Estimate(distribution=learned)):
        assert trial.score(answer)["kld"] == pytest.approx(
            trial.truth @ np.log(trial.truth / learned), abs=1e-13
        )


def test_kld(tmp_path):
    trials = ub.run_suite(suite_file(tmp_path, trials=200, sizes=[100, 10**6]), out=tmp_path / "out", jobs=1)
    medians = trials.groupby(["method", "n"])["kld"].median()
    assert trials["converged"].all()
    # An independent implementation's medians, within the sampling error of 200 programs.
    assert_allclose([medians["uMaxEnt", 100], medians["ML MaxEnt", 10**6]], [0.076, 0.26], rtol=0.3)
    assert medians["Inf Obs", 100] == medians["Inf Obs", 10**6] < medians["uMaxEnt", 10**6] < 1e-4


def test_latent(tmp_path):
    trials = ub.run_suite(
        suite_file(tmp_path, "latent", trials=20, sizes=[10**6]), out=tmp_path / "out", jobs=1
    )
    scores = trials.pivot(index="trial", columns=["noise", "method"], values="kld")
    assert_allclose(scores["none", "Latent MaxEnt"], scores["none", "uMaxEnt"], rtol=1e-9)
    assert scores["moderate"].median().sort_values().index.tolist() == [
        "MaxEnt (complete data)",
        "uMaxEnt",
        "Latent MaxEnt",
    ]


def test_a_changed_suite_is_judged_at_its_least_and_greatest_noise(tmp_path, no_figures):
    methods = "".join(f"[[methods]]\nname = '{name}'\n" for name in ("ML", "WOERR", "cHiddenDataEM"))
    suite = suite_file(
        tmp_path, "ile", methods, trials=20, sizes=[1, 8, 64], noise="{ thick = 2.0, thin = 0.1 }"
    )
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1)
    claims = pd.read_csv(tmp_path / "out/claims.csv", index_col="number")
    means = trials[trials["method"] == "ML"].groupby(["noise", "n"])["ile"].mean()
    assert f"{means['thin', 1]:.3g} at N = 1," in claims.loc[5, "measured"]
    assert f"{means['thick', 8]:.3g} at N = 8," in claims.loc[7, "measured"]


def test_woerr_without_rescaling_matches_only_what_it_saw():
    mdp = ub.MDP(np.array([np.eye(2), np.eye(2)[::-1]]).swapaxes(0, 1), [0.5, 0.5], horizon=4)
    channel = [[0.5, 0, 0.5], [0, 0.5, 0.5]]
    problem = ub.IRLProblem(
        mdp=mdp, observations=[[0, 2, 1, 2]], channel=channel, prior_std=1, named_symbols=True
    )
    # Each state is visited twice, and seen once. A prior of 1 takes up the difference.
    assert ub.baselines["WOERR"](problem, rescale=False).weights == pytest.approx([-1, -1], abs=1e-5)
    assert ub.baselines["WOERR"](problem).weights == pytest.approx([0, 0], abs=1e-5)


def test_sensitivity_changes_one_thing_at_a_time(tmp_path):
    trials = ub.run_suite(
        suite_file(tmp_path, "sensitivity", trials=2, sizes=[16], sigmas=[0.6]), out=tmp_path / "out", jobs=1
    )
    scores = trials.pivot(index=["method", "trial"], columns="condition", values="policy_kl")
    same = scores.eq(scores["right model"], axis=0).groupby("method").all()
    assert same.loc["TRUE"].pipe(lambda row: set(row.index[row])) == {
        "right model",
        "learner's σ halved",
        "learner's σ doubled",
    }
    assert same.loc["uMaxCausalEntIRL-MLE"].pipe(lambda row: set(row.index[row])) == {
        "right model",
        "data's own starts",
    }
    assert same.loc["uMaxCausalEntIRL"].sum() == 1


def bus_model():
    moves, features = np.zeros((90, 2, 90)), np.zeros((90, 2, 2))
    for state in range(90):
        features[state] = [[0, -0.001 * state], [-1, 0]]
        for advance, months in enumerate([1682, 2555, 55]):
            moves[state, 0, min(state + advance, 89)] += months / 4292
            moves[state, 1, advance] += months / 4292
    return moves, features


def test_bus_engines_through_fit_irl():
    records = pd.read_csv(real_data("bus_engines.csv")).assign(
        action=lambda table: (table["action"] == "replace") * 1
    )
    states, actions = (
        records.groupby("trajectory")[column].apply(list) for column in ("observation", "action")
    )
    moves, features = bus_model()
    mdp = ub.MDP(moves, np.full(90, 1 / 90), features, horizon=None, discount=0.9999)
    fit = ub.fit_irl(mdp, states, actions=actions, prior_std=None)
    assert_allclose(fit.weights, [10.0750, 2.2930], atol=1e-3)
    assert np.log(fit.policy[records["observation"], records["action"]]).sum() == pytest.approx(
        -163.584, abs=1e-3
    )
    assert_allclose(fit.standard_errors(), [1.351, 0.554], atol=1e-3)
    assert_allclose(fit.standard_errors("opg"), [1.582, 0.639], atol=1e-3)
    assert ub.fit_irl(mdp, states, actions=actions, prior_std=2).weights[0] == pytest.approx(7.87, abs=0.005)


def test_bus_engines_through_the_command_line(cli, tmp_path):
    model = [f"--{name}={ROOT}/examples/bus/{name}.csv" for name in ("transitions", "features")]
    timing = "--horizon=none", "--discount=0.9999", "--prior-std=none"
    done = cli(
        "fit",
        "irl",
        *model,
        *timing,
        "--trajectories",
        real_data("bus_engines.csv"),
        "--out",
        tmp_path / "fit.csv",
    )
    assert_allclose(pd.read_csv(tmp_path / "fit.csv")["weight"], [10.0750, 2.2930], atol=1e-3)
    assert "4,292 recorded choices alone: -163.584" in done.out


def test_the_bus_suite(tmp_path):
    suite = suite_file(tmp_path, "bus", trials=2, sizes=[37], blurs=[0.0, 8.0])
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, data=real_data("bus_engines.csv"))
    errors = trials.groupby(["blur", "method"])["replacement_error"].mean()
    assert errors[0.0].max() < 1e-3
    assert errors[8.0, "Noise modelled"] < errors[8.0, "Noise ignored"] / 2
    assert pd.read_csv(tmp_path / "out/claims.csv")["verdict"].tolist() == ["holds"]


def test_the_classifier_suite(tmp_path):
    suite = suite_file(tmp_path, "classifier", trials=200, sizes=[10**4])
    trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, data=real_data("cifar10_predictions.csv"))
    assert_allclose(
        trials.groupby("method")["kld"].mean()[["uMaxEnt", "Counting predictions"]], [0.004, 0.018], rtol=0.25
    )


def test_edited_data_is_not_served_from_the_store(tmp_path):
    suite, data, scores = suite_file(tmp_path, "classifier", sizes=[10**6]), tmp_path / "data.csv", []
    for wrong in (0, 400):
        data.write_text("label,prediction\n" + "a,a\nb,b\n" * 600 + "a,b\n" * wrong)
        trials = ub.run_suite(suite, out=tmp_path / "out", jobs=1, data=data)
        scores.append(trials.loc[trials["method"] == "Counting predictions", "kld"].mean())
    assert scores[0] < 1e-4 < 1e-2 < scores[1]
