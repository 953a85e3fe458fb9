"""
Score your own method
=====================

A method is a function of a problem. This one rewards the states that were visited most, and meets three
baselines on four of the arena's worlds. It is a quick look, with too few trials to rank by.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np

import umaxent_bench as ub

SUITE = """
format = 1
experiment = "arena"
trials = 3
sizes = [128]
scenario = { sensors = ["blur"] }
worlds = [{ name = "Gridworld" }, { name = "Fugitive" }, { name = "Garnet" }, { name = "Cliff" }]
methods = [{ name = "uMaxCausalEntIRL-MLE" }, { name = "OnePass" }, { name = "Zero weights" }]
"""


def most_visited(problem):
    return ub.Estimate(reward=np.log(1 + problem.counts().sum(axis=(0, 2))))


with TemporaryDirectory() as folder:
    (suite := Path(folder, "quick.toml")).write_text(SUITE)
    trials = ub.run_suite(suite, methods={"Most visited": most_visited}, out=Path(folder, "out"), jobs=1)

_, axes = plt.subplots(layout="constrained")
trials.pivot_table("regret", "world", "method").plot.barh(ax=axes, ylabel="")
axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
axes.set_xlabel("Mean regret: 0 is the best policy, and 1 is acting at random")
