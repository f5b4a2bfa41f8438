"""Predicting loads, and turning predictions and measurements into figures."""
