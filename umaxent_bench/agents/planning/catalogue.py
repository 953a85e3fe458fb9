"""The one place that chooses a planner."""

from umaxent_bench.kernels.types import Floats

from ..kernels.planning import Plan
from ..model.mdp import MDP
from .arrival import ArrivalPlanner
from .contract import Planner
from .discounted import DiscountedPlanner
from .horizon import HorizonPlanner


def planner_for(mdp: MDP) -> Planner:
    if mdp.horizon is not None:
        return HorizonPlanner()
    return DiscountedPlanner() if mdp.ends is None else ArrivalPlanner()


def soft_plan(mdp: MDP, reward: Floats) -> Plan:
    """Plan once, for a finite (S, A) reward."""
    return planner_for(mdp).plan(mdp, reward + mdp.action_mask)
