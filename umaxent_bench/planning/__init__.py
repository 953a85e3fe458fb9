"""From a reward to a policy: with a horizon, discounted, or until arrival."""
