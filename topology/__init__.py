"""The link table, and what follows from it: capacities, routes and flows."""
