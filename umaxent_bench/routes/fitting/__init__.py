"""`fit_routes`, and its likelihoods."""
