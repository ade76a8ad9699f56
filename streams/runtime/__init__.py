"""The Faust side: thin agents around the core."""
