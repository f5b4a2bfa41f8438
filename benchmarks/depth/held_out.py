"""Algorithms that were written after the estimators were finished."""

CASES = []
