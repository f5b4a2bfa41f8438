"""Rough sizes of logical nodes: cheap enough to compare thousands of plans."""
