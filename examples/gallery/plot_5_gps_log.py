"""
From a GPS log to a map of flows
================================

This town's drivers pay 0.012 for a metre and 3 for a U-turn, and gain 0.8 for a link of main road. The fit
learns that from their fixes, with no map matching first. Run this example from its own folder.
"""

import pandas as pd

import umaxent_bench as ub

links, nodes, log = (pd.read_csv(f"../town/{name}.csv", index_col=0) for name in ("links", "nodes", "fixes"))
city = ub.network(links, nodes)
trips = {trip: fixes[["x", "y"]] for trip, fixes in log.groupby("trip")}

fit = ub.fit_routes(city, city.turns[["length", "main", "u_turn"]], trips, ub.GPS(), prior_std=5)
print(fit.to_frame(errors=True).round(4))

routes = fit.infer(trips).to_frame().groupby("trip")["link"]
city.plot(fit.flows(routes.first(), routes.last()), label="Expected trips")
