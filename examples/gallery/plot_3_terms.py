"""
A reward that is not linear
===========================

These walkers like a middling warmth. One weight cannot say that, but a smooth term can.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import umaxent_bench as ub

area = ub.grid(["." * 7] * 7, slip=0.1)
warmth = np.random.default_rng(0).uniform(-1, 1, 49)
truth = 1.5 * np.cos(3 * warmth)
mdp, sensor = area.mdp(pd.DataFrame({"warmth": warmth}), horizon=10), area.blur(0.7)
tracks = ub.simulate(mdp, None, 500, sensor, reward=truth, seed=0).observations

order = warmth.argsort()
plt.plot(warmth[order], (truth - truth.mean())[order], "k--", label="The truth")
for label, terms in {"Linear": None, "With a smooth term": {"shape": ub.Smooth("warmth")}}.items():
    reward = ub.fit_irl(mdp, tracks, sensor, prior_std=2, terms=terms).reward[:, 0]
    plt.plot(warmth[order], (reward - reward.mean())[order], label=label)
plt.xlabel("Warmth")
plt.ylabel("Reward, less its mean")
plt.legend()
