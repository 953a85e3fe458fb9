"""From a reward to behaviour: with a horizon, discounted, or until arrival."""
