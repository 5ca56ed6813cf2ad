"""Launches become layers and steps, and then sites and bounds on M, N and K. docs/shapes.md has the method."""
