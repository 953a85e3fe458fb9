from .fitting.irl import IRLFit as IRLFit
from .fitting.irl import fit_irl as fit_irl
from .fitting.irl import log_likelihood as log_likelihood
from .fitting.loading import load as load
from .fitting.matching import match_features as match_features
from .fitting.maxent import MaxEntFit as MaxEntFit
from .fitting.maxent import fit_maxent as fit_maxent
from .fitting.mixture import MixtureFit as MixtureFit
from .fitting.mixture import fit_mixture as fit_mixture
from .fitting.search import ConvergenceWarning as ConvergenceWarning
from .inference.gradients import gradients as gradients
from .methods.catalogue import baselines as baselines
from .methods.contract import Estimate as Estimate
from .methods.contract import IRLProblem as IRLProblem
from .models.mdp import MDP as MDP
from .models.sensors import Gaussian as Gaussian
from .models.unknown import Parametric as Parametric
from .models.unknown import Unknown as Unknown
from .planning.behaviour import occupancy as occupancy
from .planning.behaviour import soft_policy as soft_policy
from .planning.regret import inverse_learning_error as inverse_learning_error
from .planning.simulation import simulate as simulate
from .workflow import run_suite as run_suite
from .worlds.grids import grid as grid
from .worlds.world import World as World

__version__: str
