"""Maps, one small file for each of the arena's worlds, and the sensors that any of them can have."""
