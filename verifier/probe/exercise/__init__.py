"""Loads one unit of a project, finds inputs that it accepts, and runs its driver."""
