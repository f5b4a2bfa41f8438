"""Predicting loads."""
