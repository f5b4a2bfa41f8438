"""Predicting a large flow from rehearsals on samples of its keys."""
