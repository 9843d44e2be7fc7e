"""The comparisons that have targets."""
