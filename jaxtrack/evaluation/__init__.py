"""Evaluation of trackers on labeled datasets: protocols, predictors, metrics and reports."""
