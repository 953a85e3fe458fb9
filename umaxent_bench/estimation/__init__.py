"""Terms, priors, the search, mixtures and errors, for any likelihood. It knows no MDP and no network."""
