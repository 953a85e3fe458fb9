"""From behaviour and tracks to the likelihood, its gradients and beliefs. It knows no parameters."""
