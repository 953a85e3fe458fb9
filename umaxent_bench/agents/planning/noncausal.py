"""Ziebart's 2008 model, which some baselines fit.

A trajectory's probability is the exponential of its reward times the probabilities of its moves (Ziebart,
Maas, Bagnell and Dey, 2008). One backward pass normalises it.
"""

from ..kernels.planning import Plan
from ..model.mdp import MDP
from .contract import empty_plan
from .horizon import HorizonPlanner


class NonCausalPlanner(HorizonPlanner):
    """The agent plans as if it could choose its luck, which tilts each step's outcomes."""

    @staticmethod
    def empty_plan(mdp: MDP) -> Plan:
        plan = empty_plan(mdp)
        return plan._replace(outcomes=plan.outcomes.repeat(len(plan.policy), axis=0))
