"""The log-likelihood as a PyTorch function, so that a network can supply the reward or the evidence."""

from __future__ import annotations

import numpy as np

try:
    import torch
except ImportError as error:
    raise ImportError(
        "umaxent_bench.torch needs PyTorch: install the torch extra, as in pip install '.[torch]'"
    ) from error

from typing import Any

from numpy.typing import ArrayLike

from umaxent_bench.agents.inference.gradients import Gradients
from umaxent_bench.agents.model.sensors import Channel
from umaxent_bench.core.inputs import Observations, PerTrack, Sequences
from umaxent_bench.kernels.types import Floats

from .agents.inference.gradients import gradients
from .agents.model.mdp import MDP, checked_mdp, read_reward

__all__ = ["log_likelihood"]


def _array(value: Any) -> Any:
    return value.detach().cpu().double().numpy() if torch.is_tensor(value) else value


class _LogLikelihood(torch.autograd.Function):  # type: ignore[misc]
    """Its tensors are the reward, then the evidence: one (N, T, S), or one for each trajectory."""

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx,
        found: Gradients,
        weights: Floats | None,
        *tensors: torch.Tensor,
    ) -> torch.Tensor:
        context.found = found
        context.likes = [(one.shape, one.dtype, one.device) for one in tensors]
        logs = found.log_likelihood
        total = logs.sum() if weights is None else weights[weights > 0] @ logs[weights > 0]
        if tensors[0].dtype == torch.float32:
            return tensors[0].new_tensor(total)
        # Half precision would overflow, and Apple's GPUs have no float64.
        device = "cpu" if tensors[0].device.type == "mps" else tensors[0].device
        return torch.tensor(total, dtype=torch.float64, device=device)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(
        context: torch.autograd.function.FunctionCtx, upstream: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        found = context.found
        likes = context.likes
        wanted = context.needs_input_grad[2:]
        gradients = [found.reward if len(likes[0][0]) == 2 else found.reward.sum(axis=1)]
        if any(wanted[1:]):
            gradients += [np.array(found.evidence)] if len(likes[1][0]) == 3 else found.evidence
        tensors = [
            (upstream.cpu() * torch.as_tensor(gradient)).to(device=device, dtype=dtype)
            for gradient, (_, dtype, device) in zip(gradients, likes, strict=False)
        ]
        return None, None, *tensors, *[None] * (len(likes) - len(tensors))


def log_likelihood(
    mdp: MDP,
    reward: torch.Tensor | ArrayLike,
    observations: torch.Tensor | Observations,
    channel: torch.Tensor | Channel | None = None,
    *,
    actions: Sequences | None = None,
    sample_weight: PerTrack | None = None,
) -> torch.Tensor:
    """Return the summed log-likelihood of the tracks, as a scalar that autograd can follow.

    The work is done on the CPU, in float64.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    reward : (S,) or (S, A) tensor
        The result is differentiable in it.
    observations : array, list or tensor
        As for `fit_irl`. The result is differentiable in per-step log-likelihoods: an (N, T, S) tensor, or a
        list of (steps, S) tensors.
    channel, actions, sample_weight
        As for `fit_irl`.

    Returns
    -------
    Tensor
        A scalar. It is float32 for a float32 reward, and otherwise float64.

    Examples
    --------
    >>> reward = torch.zeros(3, requires_grad=True)
    >>> ub.torch.log_likelihood(ub.grid("A . B").mdp(horizon=3, start="A"), reward, [[0, 1, 2]]).backward()
    >>> reward.grad.shape
    torch.Size([3])
    """
    if not (isinstance(reward, torch.Tensor) and torch.is_floating_point(reward)):
        reward = torch.tensor(_plain_reward(mdp, reward))
    tensors: list[torch.Tensor] = (
        list(observations) if isinstance(observations, (list, tuple)) else [observations]
    )
    rank = 2 if isinstance(observations, (list, tuple)) else 3
    is_evidence = channel is None and all(
        torch.is_tensor(one) and one.shape[rank - 1 :] == (mdp.n_states,) for one in tensors
    )
    given = {
        "channel": channel,
        "actions": actions,
        "sample_weight": sample_weight,
        "observations": None if is_evidence else observations,
    }
    plain = {name: _detached(name, value) for name, value in given.items()}
    if is_evidence:
        plain["observations"] = list(map(_array, tensors)) if rank == 2 else _array(observations)
    found = gradients(mdp, _array(reward), **plain)
    return _LogLikelihood.apply(found, found.sample_weight, reward, *(tensors if is_evidence else ()))


def _plain_reward(mdp: MDP, reward: torch.Tensor | ArrayLike) -> ArrayLike:
    return read_reward(checked_mdp(mdp), _array(reward))


def _detached(name: str, value: Any) -> Any:
    """Refuse a tensor whose gradient would be dropped in silence."""
    if isinstance(value, dict):
        return {key: _detached(name, one) for key, one in value.items()}
    if isinstance(value, (list, tuple)):
        return [_detached(name, one) for one in value]
    if torch.is_tensor(value) and value.requires_grad:
        raise ValueError(
            f"{name} requires a gradient, but only the reward and per-step log-likelihoods get one. To "
            "learn a sensor, pass its (N, T, S) log-likelihoods as the observations, with no channel"
        )
    return _array(value)
