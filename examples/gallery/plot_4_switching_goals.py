"""
Goals that switch
=================

An animal wants water at some times, and home at others. From its noisy tracks, the fit says which it wants at
each step.
"""

import matplotlib.pyplot as plt

import umaxent_bench as ub

corridor = ub.grid("W . . . H")
mdp = corridor.mdp({"water": "W", "home": "H"}, horizon=None, discount=0.8)
sensor, switches = corridor.blur(0.5), [[0.95, 0.05], [0.08, 0.92]]
drawn = ub.simulate(mdp, [[2, 0], [0, 2]], 200, sensor, switches=switches, steps=80, seed=0)

fit = ub.fit_mixture(mdp, drawn.observations, sensor, kinds=2, switching=True, prior_std=3)
homeward = fit.weights[:, 1].argmax()

_, (top, bottom) = plt.subplots(2, sharex=True, layout="constrained")
top.plot(drawn.observations[0], ".")
top.set_ylabel("Reading (home is 4)")
bottom.fill_between(range(80), drawn.kinds[0], step="mid", color="0.85", label="Truly wants home")
bottom.plot(fit.infer(drawn.observations).kinds(0)[:, homeward], label="The fit's probability of that")
bottom.set_xlabel("Step")
bottom.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
