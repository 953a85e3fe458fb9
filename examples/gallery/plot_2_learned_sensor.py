"""
Learn the sensor with the reward
================================

The badges err by one cell, but we guess two and a half. The fit corrects the guess, and then locates a
walker.
"""

import matplotlib.pyplot as plt
import numpy as np

import umaxent_bench as ub

office = ub.grid(["S...#..C", "....#...", "........", "........"], slip=0.1)
mdp = office.mdp({"coffee": "C"}, horizon=16, start="S")
drawn = ub.simulate(mdp, [2.0], 300, office.blur(1.0), seed=0)

sensor = ub.Parametric(lambda x: office.blur(np.exp(x[0])), np.log(2.5), prior_std=1)
fit = ub.fit_irl(mdp, drawn.observations, sensor, prior_std=2)
print(f"The badges err by {np.exp(fit.parameters['channel'][0]):.2f} cells")

belief = fit.infer(drawn.observations).smoothed(0)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 2.8), layout="constrained")
office.plot_belief(belief, path=drawn.observations[0], ax=left).set_title("The readings, over the belief")
office.plot_belief(belief, path=drawn.states[0], ax=right).set_title("The true walk, over the belief")
