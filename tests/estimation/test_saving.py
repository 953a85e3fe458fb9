import errno
import json
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import umaxent_bench as ub

AREA = ub.grid("A . .\n. # B", slip=0.1)
MDP = AREA.mdp({"σ": "A", "b": "B"}, horizon=6)
FLIP = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], index=["x", "y"], columns=["p", "q"])
GPS = ub.Gaussian(pd.DataFrame(AREA.places, columns=["x", "y"]), ub.Parametric(np.exp, [0.0], prior_std=1))
SENSORS = {
    "gps": GPS,
    7: ub.Unknown(sparse.csr_array(AREA.blur(1)), strength=5),
    ("a", 1): np.full((5, 4, 2), 0.5),
    "eye": None,
}
TRACKS = ub.simulate(MDP, [0, 1], 30, SENSORS, seed=0).observations
FITS = {
    "exact": lambda: (ub.fit_irl(MDP, TRACKS["eye"], prior_std=2, estimator="em"), TRACKS["eye"]),
    "sensors": lambda: (ub.fit_irl(MDP, TRACKS, SENSORS, prior_std=2), TRACKS),
    "own weights": lambda: (ub.fit_mixture(MDP, TRACKS["gps"], GPS, kinds=2, prior_std=2), TRACKS["gps"]),
    "shared weights": lambda: (
        ub.fit_mixture(
            [AREA.mdp({"goal": mark}, horizon=None, discount=0.8) for mark in "AB"],
            TRACKS["eye"],
            prior_std=2,
        ),
        TRACKS["eye"],
    ),
    "matched": lambda: (ub.match_features(MDP, [1, 2], 10, prior_std=2), TRACKS["eye"]),
    "maxent": lambda: (
        ub.fit_maxent(
            pd.DataFrame({"w": [0, 1]}, index=["x", "y"]), [3, 7], ub.Unknown(FLIP, strength=9), prior_std=2
        ),
        None,
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_is_the_same(name, tmp_path):
    fit, tracks = FITS[name]()
    fit.save(tmp_path / "first")
    ub.load(tmp_path / "first").save(tmp_path / "second.npz")
    loaded = ub.load(tmp_path / "second.npz")
    assert (type(loaded), repr(loaded), loaded.aic, loaded.bic, repr(loaded.parameters)) == (
        type(fit),
        repr(fit),
        fit.aic,
        fit.bic,
        repr(fit.parameters),
    )
    assert loaded.to_frame().equals(fit.to_frame())
    assert repr(loaded.channel) == repr(fit.channel)
    if tracks is None:
        assert_array_equal(loaded.distribution, fit.distribution)
    else:
        assert_array_equal(loaded.policy, fit.policy)
        assert_array_equal(loaded.infer(tracks).log_likelihood, fit.infer(tracks).log_likelihood)
    with pytest.raises(ValueError, match="a saved fit does not hold"):
        loaded.identifiability()


@pytest.fixture
def saved(tmp_path):
    FITS["sensors"]()[0].save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


def rewritten(path, header=None, **arrays):
    with np.load(path) as archive:
        content = dict(archive)
    content["header"] = np.frombuffer(
        json.dumps(json.loads(content["header"].tobytes()) | (header or {})).encode(), np.uint8
    )
    np.savez(path, **content | arrays)


def test_any_damage_is_named_or_harmless(saved):
    whole, expected, rng = saved.read_bytes(), repr(ub.load(saved)), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=60):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x5A]) + whole[place + 1 :]):
            saved.write_bytes(damaged)
            try:
                outcome = repr(ub.load(saved))
            except ValueError as error:
                outcome = str(error)
            assert outcome == expected or outcome.startswith(f"{saved} is damaged")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading ran code",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": {"format": 6}}, "format 6, from a newer release"),
        ({"array0": np.array([Trap()])}, "is damaged"),
        ({"array0": np.zeros(5)}, "do not fit one another"),
        (
            {
                "header": {
                    "sensors": [
                        [
                            [
                                None,
                                {
                                    "channel": {
                                        "rows": ["a", "b", "c"],
                                        "shape": [5, 2],
                                        "sparse": False,
                                        "labels": None,
                                    }
                                },
                            ]
                        ]
                    ]
                },
                "a": np.arange(6),
                "b": np.full(5, 10**6),
                "c": np.ones(5),
            },
            "is damaged",
        ),
    ],
)
def test_a_file_that_cannot_be_trusted(saved, change, message):
    rewritten(saved, **change)
    with pytest.raises(ValueError, match=message):
        ub.load(saved)


def test_a_failed_write_leaves_the_old_file_whole(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space left.*fit\.npz"):
        FITS["exact"]()[0].save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_no_training_data_is_saved(tmp_path):
    tracks = ub.simulate(MDP, [0, 1], 10**4, AREA.blur(1), seed=0).observations
    ub.fit_irl(MDP, tracks, AREA.blur(1), prior_std=2).save(tmp_path / "fit.npz")
    assert (tmp_path / "fit.npz").stat().st_size < 6000
