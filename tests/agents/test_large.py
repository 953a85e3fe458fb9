"""The paths that only large problems take: threads, repeats, long tracks and iterative solves."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.benchmarks import problems, references
from tests.oracles import Model
from tests.support import peak_bytes
from umaxent_bench.agents.inference import scaled
from umaxent_bench.core import threads


def threaded_fit(_=None):
    model, _, _, pings = problems.small_world(600)
    fit = ub.fit_irl(
        ub.MDP(model.transitions, model.start, horizon=10),
        pings,
        ub.Unknown(model.channel, strength=99),
        prior_std=2,
        tol=1e-3,
    )
    return np.concatenate([fit.weights, fit.channel.ravel(), fit.infer(pings).log_likelihood])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Python warns of any fork beside threads.
def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    whole, shared = threaded_fit(), []
    monkeypatch.setattr(scaled, "_TINY", 0)
    monkeypatch.setattr(scaled, "_LEAST_PART_NANOSECONDS", 1)
    monkeypatch.setattr(scaled, "_LEAST_SPAN_ENTRIES", 1)
    monkeypatch.setattr(
        scaled,
        "in_parallel",
        lambda function, items: shared.append(len(items)) or threads.in_parallel(function, items),
    )
    with threads.one_thread():
        serial = threaded_fit()
    assert min(shared) >= 4
    assert_allclose(serial, whole, atol=1e-9)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    with ThreadPoolExecutor(2) as callers:
        assert_array_equal(list(callers.map(threaded_fit, range(2))), [serial] * 2)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            assert_array_equal(children.apply_async(threaded_fit).get(120), serial)


def test_standard_errors_of_many_weights_do_not_depend_on_the_threads(monkeypatch):
    moves, start, features, channel = problems.large_world(9)
    mdp = ub.MDP(moves, start, horizon=6)
    pings = ub.simulate(mdp, features[:, 0], 50, channel, seed=0).observations

    def errors(n_threads):
        monkeypatch.setattr(threads, "thread_count", lambda: n_threads)
        return ub.fit_irl(mdp, pings, channel, prior_std=2).standard_errors()

    shared = errors(3)
    assert_array_equal(shared, errors(1))
    monkeypatch.setattr("umaxent_bench.estimation.derivatives._SHARE", 100)
    assert_allclose(shared, errors(1), rtol=1e-9)


@pytest.mark.parametrize("faulty", range(4))
def test_an_error_in_any_thread_reaches_the_caller(faulty, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    assert threads.in_parallel(lambda item: item * item, range(4)) == [0, 1, 4, 9]
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda item: 1 / (item - faulty), range(4))


def test_a_user_can_limit_the_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def test_repeated_tracks_are_done_once():
    model, _, actions, pings = problems.small_world(40)
    mdp, options = ub.MDP(model.transitions, model.start, horizon=10), {"prior_std": 2, "tol": 1e-9}
    taken = np.vstack([actions, np.full_like(actions, -1)])
    fit = ub.fit_irl(mdp, np.tile(pings, (10, 1)), model.channel, actions=np.tile(taken, (5, 1)), **options)
    expected = ub.fit_irl(
        mdp, np.tile(pings, (2, 1)), model.channel, actions=taken, sample_weight=np.full(80, 5), **options
    )
    assert len(fit._training.problem.data.parts[0].tracks) == 80
    assert_allclose(
        [*fit.weights, fit.log_likelihood], [*expected.weights, expected.log_likelihood], atol=1e-8
    )


def test_one_long_track_is_exact_and_small():
    model = problems.small_world(1)[0]
    model.horizon, model.discount = None, 0.9
    mdp = ub.MDP(model.transitions, model.start, horizon=None, discount=0.9)
    track = ub.simulate(mdp, np.eye(12)[11], 1, model.channel, seed=0, steps=10**5).observations
    ub.fit_irl(mdp, track[:, :9999], model.channel, prior_std=2, tol=100)
    fit, peak = peak_bytes(lambda: ub.fit_irl(mdp, track, model.channel, prior_std=2, tol=100))
    assert peak < 60e6
    assert fit.infer(track[:, :3000]).log_likelihood[0] == pytest.approx(
        references.log_likelihood(model, track[:, :3000], None, fit.weights), rel=1e-12
    )


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_tangled_moves_are_solved_by_iteration(discount, monkeypatch):
    size = 400
    mdp = ub.MDP(*problems.tangled_world(size, 2, 2), horizon=None, discount=discount)
    tracks = ub.simulate(mdp, [1, -1], 20, seed=0, steps=10).observations

    def answers():
        return [
            *ub.fit_irl(mdp, tracks, prior_std=2, tol=1e-9).weights,
            ub.inverse_learning_error(mdp, [1, -1], [1, 1], discount=discount),
        ]

    with monkeypatch.context() as patch:
        patch.setattr("umaxent_bench.agents.planning.chains.eliminate", None)
        iterated = answers()
    monkeypatch.setattr("umaxent_bench.agents.planning.chains._FEW_STATES", size)
    assert_allclose(iterated, answers(), rtol=1e-7)


def test_many_recorded_actions():
    rng = np.random.default_rng(0)
    model = Model(
        rng.dirichlet(np.ones(3), (3, 60)),
        np.full(3, 1 / 3),
        rng.normal(size=(3, 60, 2)),
        0.7 * np.eye(3) + 0.1,
        2,
    )
    _, actions, symbols = model.sample(np.ones(2), 70, rng)
    actions[::3, 0] = -1
    value = ub.log_likelihood(
        ub.MDP(model.transitions, model.start, model.features, horizon=2),
        [1, 1],
        symbols,
        model.channel,
        actions=actions,
    )
    assert value == pytest.approx(model.infer(np.ones(2), symbols, actions)[0], abs=1e-10)
