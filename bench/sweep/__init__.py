"""Timings on inputs that nothing was tuned to."""
