"""Maximum entropy models and inverse reinforcement learning, seen through a noisy sensor.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .experiments.contract import Estimate
    from .models.mdp import MDP
    from .solvers.fit import ConvergenceWarning
    from .solvers.irl import IRLFit, fit_irl, log_likelihood, match_features
    from .solvers.maxent import MaxEntFit, fit_maxent
    from .solvers.planning import soft_policy
    from .solvers.regret import inverse_learning_error
    from .workflow import run_suite

__version__ = "0.1.0"
__all__ = [
    "MDP",
    "ConvergenceWarning",
    "Estimate",
    "IRLFit",
    "MaxEntFit",
    "fit_irl",
    "fit_maxent",
    "inverse_learning_error",
    "log_likelihood",
    "match_features",
    "run_suite",
    "soft_policy",
]

# Imported on first use, so that `--help` does not wait for Numba, nor a fit for pandas.
_HOMES = {
    "MDP": "models.mdp",
    "ConvergenceWarning": "solvers.fit",
    "Estimate": "experiments.contract",
    "IRLFit": "solvers.irl",
    "MaxEntFit": "solvers.maxent",
    "fit_irl": "solvers.irl",
    "fit_maxent": "solvers.maxent",
    "inverse_learning_error": "solvers.regret",
    "log_likelihood": "solvers.irl",
    "match_features": "solvers.irl",
    "run_suite": "workflow",
    "soft_policy": "solvers.planning",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
