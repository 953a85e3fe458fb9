"""Features drawn in combination, against enumeration. Most bugs lie where two features meet."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests import enumeration
from tests.enumeration import Tables
from tests.oracles import slope, stochastic
from umaxent_bench.agents.files import saving as saved_agents
from umaxent_bench.agents.fitting import mixture
from umaxent_bench.agents.inference.beliefs import Inference

SEEDS, PRIOR_STD, N_TRACKS = range(60), 1.5, 14
TIMINGS = [
    (3, 1.0, False),
    (3, 0.6, False),
    (None, 0.7, False),
    (3, 0.9, True),
    (None, 0.7, True),
    (None, 1.0, True),
]


def drawn_world(rng, n_states, timing, masked):
    """Tables with no reward but a barrier, and (S, 2, 3) features. The first is a step's cost."""
    horizon, discount, ends = timing
    moves, barrier = 0.8 * stochastic(rng, n_states, 2, n_states) + 0.2 / n_states, np.zeros((n_states, 2))
    terminal = (int(rng.integers(n_states)),) if ends else ()
    moves[list(terminal)] = np.eye(n_states)[list(terminal), None]
    if masked:
        barrier[rng.integers(n_states), rng.integers(2)] = -np.inf
    features = np.dstack([np.ones((n_states, 2)), rng.normal(size=(n_states, 2, 2))])
    start = 0.5 * stochastic(rng, n_states) + 0.5 / n_states
    return Tables(barrier, moves, start, horizon, discount, terminal), features


def drawn_sensors(rng, n_states, names):
    return {
        name: {
            "exact": lambda: (np.eye(n_states),),
            "symbols": lambda: (0.9 * stochastic(rng, n_states, 3) + 0.1 / 3,),
            "by action": lambda: (0.9 * stochastic(rng, n_states, 2, 2) + 0.05,),
            "gaussian": lambda: (rng.normal(size=(n_states, 2)), 0.8),
        }[name]()
        for name in names
    }


def drawn_track(rng, tables, sensors, with_actions):
    states, _, actions = (part[0] for part in enumeration.drawn(tables, np.eye(len(tables.start)), 1, rng))
    readings = {}
    for name, sensor in sensors.items():
        if name == "gaussian":
            readings[name] = np.where(
                rng.random((len(states), 2)) < 0.2, np.nan, rng.normal(sensor[0][states], 0.8)
            )
        else:
            rows = sensor[0][states] if sensor[0].ndim == 2 else sensor[0][states, actions]
            readings[name] = np.array(
                [rng.choice(len(row), p=row) if rng.random() < 0.85 else -1 for row in rows]
            )
    return readings, actions if with_actions else np.full(len(states), -1)


def drawn_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    case = SimpleNamespace(kinds=pick(None, None, "own weights", "listed"), with_actions=pick(False, True))
    timing, masked = pick(*TIMINGS), pick(False, True)
    case.has_tasks = case.kinds != "listed" and pick(False, True)
    names = pick(["exact"], ["symbols"], ["by action"], ["gaussian"], ["symbols", "gaussian"])
    case.learned = pick(None, None, "sensor", "start", "transitions")
    sizes = [3, 2] if case.has_tasks else [3]
    # For each task, the world of each kind.
    case.worlds = [[drawn_world(rng, size, timing, masked)] for size in sizes]
    if case.kinds:
        for worlds in case.worlds:
            worlds.append(drawn_world(rng, 3, timing, masked) if case.kinds == "listed" else worlds[0])
    case.sensors = [drawn_sensors(rng, size, names) for size in sizes]
    case.task = np.arange(N_TRACKS) % len(sizes)
    case.tracks = []
    for task in case.task:
        tables, features = case.worlds[task][-1 if rng.random() < 0.25 else 0]
        truth = replace(tables, reward=tables.reward + features @ [-4, 0.7, -0.7])
        case.tracks.append(drawn_track(rng, truth, case.sensors[task], case.with_actions))
    case.weights = pick(None, rng.integers(0, 4, N_TRACKS) + (np.arange(N_TRACKS) < 2) / 2)
    # Tracks of three steps cannot show that a step costs anything, and without that, none would end.
    case.fixed = {0: -6.0} if timing[:2] == (None, 1.0) else pick(None, {1: 0.4})
    case.terms = {}
    if seed % 3 == 2:
        scale = pick(0.7, 0.7, "auto")
        case.terms["effects"] = ub.Effects(*pick(["state"], ["state", "action"]), prior_std=scale)
        case.terms |= pick({}, {"smooth": ub.Smooth(1, 2, prior_std=0.5)})
    return case


def fitted(case):
    def learned(table, wanted):
        return ub.Unknown(table, strength=4) if case.learned == wanted else table

    def mdp_of(tables, features):
        moves = learned(tables.transitions, "transitions")
        timing = {"horizon": tables.horizon, "discount": tables.discount, "terminal": tables.terminal}
        start = learned(tables.start, "start")
        return ub.MDP(moves, start, features, **timing, available=np.isfinite(tables.reward))

    std = ub.Parametric(np.exp, [0.0], prior_std=0.5) if case.learned == "sensor" else 0.8

    def sensor_of(name, sensor):
        if name == "gaussian":
            return ub.Gaussian(sensor[0], std)
        return None if name == "exact" else learned(sensor[0], "sensor")

    channels = [{name: sensor_of(name, one) for name, one in sensors.items()} for sensors in case.sensors]
    if case.kinds == "listed":
        mdp = [mdp_of(*world) for world in case.worlds[0]]
    else:
        mdp = [mdp_of(*worlds[0]) for worlds in case.worlds] if case.has_tasks else mdp_of(*case.worlds[0][0])
    options = {"prior_std": PRIOR_STD, "fixed": case.fixed, "sample_weight": case.weights, "tol": 1e-8}
    options["terms"] = case.terms or None
    fit = ub.fit_mixture if case.kinds else ub.fit_irl
    options |= {"kinds": 2} if case.kinds else {}
    observations, more = data_of(case)
    return fit(mdp, observations, channels if case.has_tasks else channels[0], **more, **options)


def data_of(case):
    observations = {name: [readings[name] for readings, _ in case.tracks] for name in case.sensors[0]}
    actions = [taken for _, taken in case.tracks] if case.with_actions else None
    return observations, {"actions": actions, "task": case.task if case.has_tasks else None}


def terms_of(case, fit, effects, task, kind):
    """What the terms add to the reward. `effects` is a Series by state, or by state and action."""
    states = len(case.worlds[task][kind][0].start)
    total = np.zeros((states, 2))
    if case.terms:
        total += effects.sort_index().to_numpy().reshape(3, -1)[:states]
    if "smooth" in case.terms:
        values = fit.terms["smooth"].values
        total += values[kind if case.kinds == "listed" else task] if isinstance(values, list) else values
    return total


def oracle_of(case, fit, weights, task, effects):
    """The fitted tables of one task, for each kind. What is not learned comes from the case itself."""
    mdps = fit.mdp[task] if case.has_tasks else fit.mdp
    kinds = []
    for kind, (tables, features) in enumerate(case.worlds[task]):
        mdp, own = mdps[kind] if case.kinds == "listed" else mdps, weights.reshape(-1, 3)[-1 if kind else 0]
        if case.learned == "transitions":
            tables = replace(tables, transitions=mdp.transitions.toarray().reshape(tables.transitions.shape))
        start = mdp.start if case.learned == "start" else tables.start
        reward = tables.reward + features @ own + terms_of(case, fit, effects, task, kind)
        kinds.append(replace(tables, reward=reward, start=start))
    return kinds


def evidence_of(case, fit, number):
    task, (readings, actions) = case.task[number], case.tracks[number]
    sensors = dict(case.sensors[task])
    if case.learned == "sensor" and "exact" not in sensors:
        learned = fit.channel[task] if case.has_tasks else fit.channel
        sensors = {
            name: (one.means, one.std) if name == "gaussian" else (one,) for name, one in learned.items()
        }
    shape = case.worlds[task][0][0].reward.shape
    return enumeration.evidence(
        shape, actions, **{name: (*sensors[name], readings[name]) for name in sensors}
    )


def check(seed, folder):
    case = drawn_case(seed)
    fit = fitted(case)
    counts = np.ones(N_TRACKS) if case.weights is None else case.weights
    shares, tables = getattr(fit, "shares", [1.0]), [evidence_of(case, fit, i) for i in range(N_TRACKS)]

    effects = fit.terms["effects"].values if case.terms else None

    def logs_at(weights, effects=effects):
        logs = np.empty(N_TRACKS)
        for task in range(len(case.worlds)):
            own = np.flatnonzero(case.task == task)
            kinds = oracle_of(case, fit, weights, task, effects)
            logs[own] = enumeration.mixed_log_likelihoods(kinds, shares, [tables[i] for i in own])
        return logs

    weights = fit.weights.ravel()
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(counts @ logs_at(weights), abs=1e-8)
    gradient = (slope(lambda w: counts @ logs_at(w), weights) - weights / PRIOR_STD**2).reshape(-1, 3)
    for feature, value in (case.fixed or {}).items():
        assert np.all(fit.weights[..., feature] == value)
        gradient[:, feature] = 0
    has_terms = any(term.prior_std > 1e-3 for term in fit.terms.values())
    assert_allclose(gradient, 0, atol=0.5 if has_terms else 2e-6)  # test_laplace.py checks the correction.
    if case.terms and (scale := fit.terms["effects"].prior_std) > 1e-3:
        in_effects = slope(lambda x: counts @ logs_at(weights, effects * 0 + x), effects.to_numpy())
        assert_allclose(in_effects, effects / scale**2, atol=2e-6)

    fit.save(folder / "fit.npz")
    observations, more = data_of(case)
    for model in (fit, ub.load(folder / "fit.npz")):
        seen, memberships = model.infer(observations, **more), []
        assert_allclose(seen.log_likelihood, logs_at(weights), atol=1e-9)
        for number in range(0, N_TRACKS, 1 if model is fit else 5):
            kinds = oracle_of(case, fit, weights, case.task[number], effects)
            smoothed, membership = enumeration.beliefs(kinds, shares, tables[number])
            assert_allclose(seen.smoothed(number), smoothed, atol=1e-9)
            assert_allclose(seen.membership[number], membership, atol=1e-9)
            assert seen.path(number).tolist() == enumeration.best_path(kinds, shares, tables[number])
            memberships.append(membership)
        if model is fit:
            assert_allclose(shares, counts @ np.array(memberships) / counts.sum(), atol=1e-6)


def check_baselines(seed):
    """Each matches the discounted feature totals that it believes in."""
    rng = np.random.default_rng(seed)
    tables, features = drawn_world(rng, 3, (3, rng.choice([0.5, 0.8, 1.0]), False), rng.random() < 0.5)
    mdp = ub.MDP(
        tables.transitions,
        tables.start,
        features,
        horizon=3,
        discount=tables.discount,
        available=tables.reward == 0,
    )
    channel = 0.9 * stochastic(rng, 3, 3) + 0.1 / 3
    states, actions, symbols = ub.simulate(mdp, [0, 1, -1], 6, channel, seed=seed)
    pairs = np.array(np.unravel_index(np.arange(6**3), (6,) * 3)).T
    totals = np.einsum("t,ptk->pk", tables.discount ** np.arange(3), features.reshape(6, 3)[pairs])

    def expected(weights, evidences, policy=None):
        agent = replace(tables, reward=tables.reward + features @ weights)
        chances = [agent.joint(evidence, policy)[1] for evidence in evidences]
        return np.mean([one @ totals / one.sum() for one in chances], axis=0)

    noisy = [enumeration.evidence((3, 2), one=(channel, track)) for track in symbols]
    exact = [
        enumeration.evidence((3, 2), a, one=(np.eye(3), s)) for s, a in zip(states, actions, strict=True)
    ]
    uniform = (mdp.available / mdp.available.sum(axis=1, keepdims=True))[None]
    for name, data, evidences, policy in [
        ("TRUE", {"observations": states, "actions": actions}, exact, None),
        ("uMaxCausalEntIRL", {"observations": symbols, "channel": channel}, noisy, None),
        ("OnePass", {"observations": symbols, "channel": channel}, noisy, uniform),
    ]:
        weights = ub.baselines[name](ub.IRLProblem(mdp=mdp, **data, prior_std=PRIOR_STD), tol=1e-9).weights
        surplus = expected(weights, evidences, policy) - expected(weights, [np.ones((3, 3, 2))])
        assert_allclose(surplus, weights / (6 * PRIOR_STD**2), atol=1e-7)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_drawn_combination(seed, tmp_path):
    check(seed, tmp_path)
    if seed < 12:
        check_baselines(seed)


def plant_a_mixture_that_ignores_sample_weights(patch):
    read = mixture.read_sample
    patch.setattr(
        mixture, "read_sample", lambda tasks, seen, actions, _, task: read(tasks, seen, actions, None, task)
    )


def plant_a_path_that_ignores_the_shares(patch):
    find, path = Inference._find, Inference.path

    def unshared(self, trajectory):
        track, agents, sensors = find(self, trajectory)
        return track, [agent._replace(log_share=0.0) for agent in agents], sensors

    def faulty(self, trajectory):
        with patch.context() as only_here:
            only_here.setattr(Inference, "_find", unshared)
            return path(self, trajectory)

    patch.setattr(Inference, "path", faulty)


def plant_a_save_that_drops_available(patch):
    write = saved_agents._write_mdp
    patch.setattr(
        saved_agents,
        "_write_mdp",
        lambda mdp, archive: (
            write(mdp, archive) | {"available": archive.put(np.ones(mdp.action_mask.shape, bool))}
        ),
    )


def plant_baselines_that_ignore_the_discount(patch):
    patch.setattr(ub.MDP, "discounts", property(lambda mdp: np.ones(mdp.horizon or 1)))


@pytest.mark.parametrize(
    "plant", [value for name, value in list(globals().items()) if name.startswith("plant_")]
)
@pytest.mark.slow
def test_the_combinations_catch_a_planted_bug(plant, monkeypatch, tmp_path):
    def run_all():
        for seed in SEEDS:
            test_a_drawn_combination(seed, tmp_path)

    plant(monkeypatch)
    with pytest.raises(AssertionError):
        run_all()
