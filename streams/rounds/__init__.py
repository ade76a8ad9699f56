"""A mesh, its clock, its rounds and what follows from them. Time comes in as an argument."""
