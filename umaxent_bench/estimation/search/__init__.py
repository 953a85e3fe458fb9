"""Finding the parameters, and the scales of their priors."""
