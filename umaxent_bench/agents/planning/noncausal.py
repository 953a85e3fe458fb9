"""Ziebart's 2008 model, which some baselines fit."""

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
