"""Maximum entropy models and inverse reinforcement learning, seen through a noisy sensor.

The names in `__all__` are the public interface. So is the submodule `torch`; the others are internal.
"""

import lazy_loader

__version__ = "0.6.0"

# __init__.pyi lists the names. Each is imported on first use, so that `--help` does not wait for Numba.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "torch":  # Not in `__all__`, since PyTorch is optional.
        from importlib import import_module

        return import_module(".torch", __name__)
    globals()[name] = _public(name)
    return globals()[name]
