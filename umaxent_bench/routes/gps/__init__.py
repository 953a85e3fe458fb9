"""From GPS fixes to their likelihood and their most probable route."""
