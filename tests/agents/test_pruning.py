"""Following the belief on a large map changes no answer. The oracle is a plain pass in logarithms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp
from scipy.stats import norm

import umaxent_bench as ub
from tests.benchmarks import problems
from tests.oracles import slope
from tests.support import peak_bytes
from umaxent_bench.agents.inference import beam, scaled

SIDE, STEPS, WEIGHTS = 40, 24, np.array([0.3, -0.2, 0.1, 0.25])
MOVES, START, FEATURES, NEIGHBOURS = problems.large_world(SIDE)
PLACES = np.column_stack(np.divmod(np.arange(SIDE * SIDE), SIDE)).astype(float)
MDP, GPS = ub.MDP(MOVES, START, FEATURES, horizon=STEPS), ub.Gaussian(PLACES, 0.7)

pytestmark = pytest.mark.filterwarnings("ignore:observations.*far from every")


def exact(logs, weights=WEIGHTS, moves=MOVES, start=START, features=FEATURES, actions=None):
    """From one track's (steps, S) log-evidence, return its log-likelihood and its beliefs of both kinds."""
    size, entries, values, policies = len(start), sparse.coo_array(moves), np.zeros(len(start)), []
    n_actions = moves.shape[0] // size
    for _ in range(max(STEPS, len(logs))):
        q = (features @ weights)[:, None] + (moves @ values).reshape(size, n_actions)
        values = logsumexp(q, axis=1)
        policies.insert(0, (q - values[:, None]).ravel())

    def log_moves(t):
        taken = -1 if actions is None else actions[t]
        allowed = (taken < 0) | (entries.row % n_actions == taken)
        return np.where(allowed, policies[t][entries.row] + np.log(entries.data), -np.inf)

    def summed(places, terms):
        total = np.full(size, -np.inf)
        np.logaddexp.at(total, places, terms)
        return total

    sources = entries.row // n_actions
    with np.errstate(divide="ignore"):
        alphas, betas = [np.log(start) + logs[0]], [np.zeros(size)]
    for t in range(1, len(logs)):
        alphas.append(logs[t] + summed(entries.col, alphas[-1][sources] + log_moves(t - 1)))
    for t in range(len(logs), 0, -1):
        later = betas[0] + (logs[t] if t < len(logs) else 0)
        betas.insert(0, summed(sources, log_moves(t - 1) + later[entries.col]))
    alphas, joint = np.array(alphas), np.array(alphas) + betas[:-1]
    total = logsumexp(joint[0])
    return total, np.exp(alphas - logsumexp(alphas, axis=1, keepdims=True)), np.exp(joint - total)


def gps_logs(track, places=PLACES, std=0.7):
    return np.nansum(norm.logpdf(track[:, None], places, std), axis=2)


def held(mdp, tracks, channel, weights=WEIGHTS, **options):
    return ub.fit_irl(mdp, tracks, channel, prior_std=1, fixed=dict(enumerate(weights)), **options)


def far_from(reading):
    return (reading + SIDE / 2) % SIDE


def spoiled(track, fault):
    track = track.copy()
    if fault == "an outlier":
        track[9] += 8
    elif fault == "a wild reading":
        track[9] = [3000, -500]
    elif fault == "a jump and back":
        track[8:11] = far_from(track[8:11])
    elif fault == "a jump for good":
        track[12:] = far_from(track[12:])
    elif fault == "a long gap":
        track[3:20] = np.nan
    elif fault == "a gap, then a surprise":
        track[3:15], track[15:] = np.nan, track[2] + [0, 15 if track[2, 1] < 20 else -15]
    elif fault == "a wrong first reading":
        track[0] = far_from(track[0])
    elif fault == "no first reading":
        track[:2] = np.nan
    elif fault == "half a reading":
        track[::2, 0] = np.nan
    return track


FAULTS = [
    "none",
    "an outlier",
    "a wild reading",
    "a jump and back",
    "a jump for good",
    "a long gap",
    "a gap, then a surprise",
    "a wrong first reading",
    "no first reading",
    "half a reading",
]
CLEAN = ub.simulate(MDP, WEIGHTS, len(FAULTS), GPS, seed=0)
TRACKS = np.array([spoiled(*pair) for pair in zip(CLEAN.observations, FAULTS, strict=True)])


@pytest.fixture
def depths(monkeypatch):
    """The depth of each run of the beam, and how many tracks it took."""
    seen, kernel = [], beam.smooth_beams

    def watched(*arguments):
        seen.append((arguments[7].depth, len(arguments[-1])))
        return kernel(*arguments)

    monkeypatch.setattr(beam, "smooth_beams", watched)
    return seen


@pytest.mark.parametrize("sharpness", [1, 300])
@pytest.mark.slow
def test_no_fault_changes_a_score_or_a_belief(sharpness, monkeypatch):
    monkeypatch.setattr("umaxent_bench.agents.inference.shortlists._FEWEST_CELLS", 1)
    seen = held(MDP, TRACKS, GPS, sharpness * WEIGHTS).infer(TRACKS)
    for number, fault in enumerate(FAULTS):
        total, filtered, smoothed = exact(gps_logs(TRACKS[number]), sharpness * WEIGHTS)
        assert seen.log_likelihood[number] == pytest.approx(total, abs=1e-8, rel=1e-14), fault
        assert_allclose(seen.filtered(number), filtered, atol=1e-7, err_msg=fault)
        assert_allclose(seen.smoothed(number), smoothed, atol=1e-7, err_msg=fault)


def test_only_a_faulty_track_is_widened(depths):
    tracks = ub.simulate(MDP, WEIGHTS, 100, GPS, seed=1).observations
    ub.log_likelihood(MDP, WEIGHTS, tracks, GPS)
    assert depths[0][0] < 40
    assert sum(count for depth, count in depths if depth > depths[0][0]) <= 2
    depths.clear()
    ub.log_likelihood(MDP, WEIGHTS, [*tracks, TRACKS[3]], GPS)
    assert depths[-1][0] > 200
    assert depths[-1][1] == 1


def test_a_dropped_corridor_comes_back_though_no_one_reading_is_a_surprise():
    """Two rings that never meet. Readings favour the first a little, for long, and then the second."""
    size, steps = 400, 300
    ahead = np.arange(size) // 200 * 200 + (np.arange(size) + 1) % 200
    moves = sparse.csr_array(0.5 * sparse.eye_array(size) + 0.5 * sparse.eye_array(size, format="csr")[ahead])
    places = np.column_stack([np.arange(size) % 200, np.arange(size) // 200]).astype(float)
    track = np.column_stack([np.arange(steps) / 2, np.arange(steps) >= 130])
    start, features = np.full(size, 1 / size), np.zeros((size, 1))
    total, _, smoothed = exact(gps_logs(track, places, 1.0), np.zeros(1), moves, start, features)
    assert smoothed[0, 200:].sum() > 0.99
    mdp = ub.MDP(moves, start, features, horizon=steps)
    value = ub.log_likelihood(mdp, [0], [track] * 2, ub.Gaussian(places, 1.0))
    assert value == pytest.approx(2 * total, abs=1e-8)


def test_a_known_start_leaves_half_the_cells_out_of_reach_and_the_beam_stays_narrow(depths):
    start = np.eye(SIDE * SIDE)[SIDE * SIDE // 2 + SIDE // 2]
    mdp = ub.MDP(MOVES, start, FEATURES, horizon=STEPS)
    tracks = ub.simulate(mdp, WEIGHTS, 50, GPS, seed=2).observations
    ub.log_likelihood(mdp, WEIGHTS, tracks, GPS)
    assert sum(count for depth, count in depths if depth > depths[0][0]) <= 2
    found = held(mdp, tracks, GPS).infer(tracks).log_likelihood[0]
    assert found == pytest.approx(exact(gps_logs(tracks[0]), start=start)[0], abs=1e-8)


def test_several_sensors_with_recorded_actions_on_states_in_any_order():
    rng = np.random.default_rng(0)
    places, std = PLACES + rng.normal(0, 0.1, PLACES.shape), rng.uniform(0.5, 0.9, PLACES.shape)
    rooms = np.eye(4)[(PLACES[:, 0] // 10).astype(int)] * 0.96 + 0.01
    channels = {"x": ub.Gaussian(places[:, 0], std[:, 0]), "cell": NEIGHBOURS, "room": rooms}
    channels["y"] = ub.Gaussian(places[:, 1], std[:, 1])
    _, actions, readings = ub.simulate(MDP, WEIGHTS, 8, channels, seed=3)
    readings = {key: np.array(values, float).reshape(8, STEPS) for key, values in readings.items()}
    for key, share in {"x": 0.3, "y": 0.3, "cell": 0.8, "room": 0.5}.items():
        readings[key][rng.random((8, STEPS)) < share] = np.nan
    readings["x"][0, 5] += 20
    actions[:, ::2] = -1
    found = held(MDP, readings, channels, actions=actions).infer(readings, actions=actions).log_likelihood
    for number in range(8):
        logs = gps_logs(np.column_stack([readings["x"][number], readings["y"][number]]), places, std)
        for key, table in ("cell", NEIGHBOURS.toarray()), ("room", rooms):
            for t in np.flatnonzero(readings[key][number] >= 0):
                with np.errstate(divide="ignore"):
                    logs[t] += np.log(table[:, int(readings[key][number, t])])
        assert found[number] == pytest.approx(exact(logs, actions=actions[number])[0], abs=1e-8)


@pytest.mark.slow
def test_the_gradients_of_the_reward_and_of_the_sensor():
    tracks, weight = TRACKS[[0, 1, 3, 5, 7, 9]], np.array([1, 2, 0.5, 1, 3, 1])

    def total(x):
        pairs = zip(weight, tracks, strict=True)
        return sum(
            w * exact(gps_logs(one, PLACES + x[2], 0.7 * np.exp(x[1])), x[0] * WEIGHTS)[0] for w, one in pairs
        )

    found = ub.gradients(MDP, FEATURES @ WEIGHTS, tracks, GPS, sample_weight=weight)
    ours = [
        found.reward.sum(axis=1) @ FEATURES @ WEIGHTS,
        *(found.channel[k].sum() for k in ("std", "means")),
    ]
    assert_allclose(ours, slope(total, np.array([1.0, 0, 0])), rtol=1e-6)


@pytest.mark.slow
def test_a_mixture_over_tasks_with_a_learned_sensor():
    features = [FEATURES, FEATURES[::-1]]
    mdps = [ub.MDP(MOVES, START, own, horizon=STEPS) for own in features]
    tracks, task = np.vstack([TRACKS[[1, 3, 5, 7]], CLEAN.observations]), np.arange(14) % 2
    gps = ub.Gaussian(PLACES, ub.Parametric(lambda x: np.exp(x[0]), [np.log(0.5)], prior_std=0.01))
    fit = ub.fit_mixture(mdps, tracks, gps, kinds=2, task=task, prior_std=1, tol=1e-2)
    expected = [
        logsumexp(
            [exact(gps_logs(one, std=fit.channel.std), own, features=features[k])[0] for own in fit.weights],
            b=fit.shares,
        )
        for one, k in zip(tracks, task, strict=True)
    ]
    assert fit.log_likelihood == pytest.approx(sum(expected), abs=1e-7)


@pytest.mark.parametrize("distance", [10, 20, 28])
@pytest.mark.parametrize("with_actions", [False, True])
@pytest.mark.slow
def test_a_jump_through_a_blur_leaves_the_other_tracks_to_the_fast_kernel(
    distance, with_actions, depths, monkeypatch
):
    moves, start, features, _ = problems.large_world(30)
    mdp, blur = ub.MDP(moves, start, features, horizon=STEPS), problems.dense_blur(30, 1.0)
    _, actions, tracks = ub.simulate(mdp, WEIGHTS, 40, blur, seed=4)
    tracks[17], actions[17] = np.where(np.isin(np.arange(STEPS), [8, 9, 10]), distance, 0), -1
    actions = actions if with_actions else np.full_like(actions, -1)
    monkeypatch.setattr("umaxent_bench.agents.inference.smoothing.Smoother._suits_scaling", lambda *_: True)
    monkeypatch.setattr(scaled, "_LEAST_PART_NANOSECONDS", 1)
    found = ub.gradients(mdp, features @ WEIGHTS, tracks, blur, actions=actions if with_actions else None)
    for number in (16, 17, 18):
        with np.errstate(divide="ignore"):
            logs = np.log(blur.T[tracks[number]])
        total, _, smoothed = exact(logs, WEIGHTS, moves, start, features, actions[number])
        assert found.log_likelihood[number] == pytest.approx(total, abs=1e-8)
        assert_allclose(found.evidence[number], smoothed, atol=1e-8)
    gradients = found.reward, found.channel, found.start
    assert {count for _, count in depths} <= {1}
    monkeypatch.setattr("umaxent_bench.agents.inference.smoothing.Smoother._suits_scaling", lambda *_: False)
    again = ub.gradients(mdp, features @ WEIGHTS, tracks, blur, actions=actions if with_actions else None)
    for ours, theirs in zip(gradients, (again.reward, again.channel, again.start), strict=True):
        assert_allclose(ours, theirs, atol=1e-8)


def test_an_impossible_track_is_still_named():
    channels = {"gps": GPS, "cell": NEIGHBOURS}
    readings = ub.simulate(MDP, WEIGHTS, 8, channels, seed=5).observations
    readings["cell"][6, 11] = (readings["cell"][6, 11] + SIDE * SIDE // 2) % (SIDE * SIDE)
    with pytest.raises(ValueError, match="trajectory 6 has probability zero at step 11"):
        ub.fit_irl(MDP, readings, channels, prior_std=1)


def test_the_evidence_of_a_large_map_is_never_dense():
    tracks = ub.simulate(MDP, WEIGHTS, 250, GPS, seed=6).observations
    ub.log_likelihood(MDP, WEIGHTS, tracks[:9], GPS)
    _, peak = peak_bytes(lambda: ub.log_likelihood(MDP, WEIGHTS, tracks, GPS))
    assert peak < 8 * 250 * STEPS * SIDE**2 / 3
