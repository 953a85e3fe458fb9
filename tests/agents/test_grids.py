import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.support import peak_bytes

TEXT = """
    S # .
    . . G
"""


@pytest.mark.parametrize("layout", [TEXT, "S#.\r\n..G", ["S#.", "..G"], [[1, 0, 1], [1, 1, 1]]])
def test_cells_and_places(layout):
    area = ub.grid(layout, cell=2, origin=(10, 20))
    assert area.cells.tolist() == [[0, 0], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert area.places.tolist() == [[11, 23], [15, 23], [11, 21], [13, 21], [15, 21]]
    assert area.states([[11.9, 22.1], [13.4, 23.9], [np.nan, 1]]).tolist() == [0, 1, -1]
    with pytest.warns(UserWarning, match="grid|map"):
        assert area.states([[99, 0]]).tolist() == [-1]


@pytest.mark.parametrize("moves", [4, 8, 9])
def test_moves_slip_and_stop_at_walls(moves):
    area = ub.grid(TEXT, moves=moves, slip=0.3)
    places, expected = area.places.tolist(), np.zeros((5, moves, 5))
    for state, action, made in np.ndindex(5, moves, moves):
        target = (area.places[state] + area.moves[made]).tolist()
        expected[state, action, places.index(target) if target in places else state] += (
            0.7 if made == action else 0.3 / (moves - 1)
        )
    assert_allclose(area.mdp(horizon=2).transitions.toarray().reshape(5, moves, 5), expected, atol=1e-15)
    assert area.moves[:4].tolist() == [[0, 1], [0, -1], [-1, 0], [1, 0]]


def test_a_diagonal_cannot_slip_between_two_walls():
    assert_array_equal(ub.grid(".#\n#.", moves=8).transitions().toarray(), np.eye(2).repeat(8, axis=0))


def test_marks_give_features_and_starts():
    mdp = ub.grid(TEXT).mdp({"goal": "G", "either": "SG"}, horizon=2, start="S")
    assert (mdp.features.T.tolist(), mdp.start.tolist()) == (
        [[0, 0, 0, 0, 1], [1, 0, 0, 0, 1]],
        [1, 0, 0, 0, 0],
    )


def test_the_blur():
    area = ub.grid(TEXT, cell=2)
    distance = np.linalg.norm(area.places[:, None] - area.places, axis=2)
    for blur, reach in ((area.blur(3), np.inf), (area.blur(3, reach=2.5).toarray(), 2.5)):
        odds = np.exp(-(distance**2) / 18) * (distance <= reach)
        assert_allclose(blur, odds / odds.sum(axis=1, keepdims=True), atol=1e-15)


@pytest.mark.slow
def test_a_hundred_thousand_cells_stay_sparse():
    def run(side=316):
        area = ub.grid(np.ones((side, side + 1), bool), slip=0.1)
        mdp, sensor = area.mdp(area.places[:, :1], horizon=4), area.blur(0.4)
        return ub.fit_irl(
            mdp, ub.simulate(mdp, [0.5], 300, sensor, seed=0).observations, sensor, prior_std=2, tol=1e-3
        )

    run(50)  # Compiling is slow while memory is traced.
    fit, peak = peak_bytes(run)
    assert fit.weights[0] == pytest.approx(0.5, abs=0.15)
    assert peak < 500e6  # One dense S x S array would take 80 GB.


def test_plots_put_each_value_on_its_cell():
    area, values = ub.grid(TEXT), np.arange(5.0)
    for plot, given in (
        (area.plot_reward, values[:, None].repeat(4, 1)),
        (area.plot_visits, values[None, :, None]),
        (area.plot_belief, [values, 0 * values]),
    ):
        assert plot(given, ax=Figure().subplots()).images[0].get_array().filled(-1).tolist() == [
            [0, -1, 1],
            [2, 3, 4],
        ]
    (arrows,) = area.plot_policy(np.eye(4)[[0, 1, 2, 3, 3]], ax=Figure().subplots()).collections
    assert (arrows.U.tolist(), arrows.V.tolist()) == ([0, 0, -1, 1, 1], [1, -1, 0, 0, 0])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ub.grid("...\n.."), "row 2 has 2 cells, but row 1 has 3"),
        (lambda: ub.grid("##"), "no open cell"),
        (lambda: ub.grid([[0.5, 1]]), "only True (open) and False (wall)"),
        (lambda: ub.grid("..", moves=5), "moves must be 4, 8 or 9"),
        (lambda: ub.grid("..", slip=1.5), "slip must be a probability"),
        (lambda: ub.grid(TEXT).marked("g"), "no open cell is marked 'g'"),
        (lambda: ub.grid(TEXT).states([1, 2, 3]), "of shape (..., 2)"),
        (lambda: ub.grid(TEXT).plot_reward([1, 2]), "the map has 5 states"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        attempt()
