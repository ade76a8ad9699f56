"""A simulated mesh and its traffic."""
