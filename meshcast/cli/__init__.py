"""The meshcast command: one module for each subcommand."""
