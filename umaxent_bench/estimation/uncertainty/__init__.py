"""Standard errors, identifiability and draws from the posterior."""
