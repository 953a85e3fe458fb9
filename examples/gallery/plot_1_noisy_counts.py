"""
Figure 1 in a few lines
=======================

A sensor often reports the wrong one of ten outcomes. A fit that allows for that keeps improving with more
data. One that takes the readings at face value does not.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import rel_entr, softmax

import umaxent_bench as ub

rng = np.random.default_rng(0)
features = rng.random((10, 3))
truth = softmax(features @ [3, -2, 1])
channel = 0.5 * np.eye(10) + 0.5 * rng.dirichlet(np.ones(10), 10)


def error(n, assumed_channel):
    counts = rng.multinomial(n, truth @ channel)
    fit = ub.fit_maxent(features, counts, assumed_channel, prior_std=5)
    return rel_entr(truth, fit.distribution).sum()


sizes = 10 ** np.arange(1, 7)
for label, assumed in {"Allowing for the sensor": channel, "At face value": None}.items():
    plt.loglog(sizes, [np.median([error(n, assumed) for _ in range(50)]) for n in sizes], "o-", label=label)
plt.xlabel("Observations")
plt.ylabel("Median KL divergence from the truth")
plt.legend()
