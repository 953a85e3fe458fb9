"""MaxEnt programs: a distribution over elements, from counts of symbols."""
