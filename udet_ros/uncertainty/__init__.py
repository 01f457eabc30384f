"""Learned variance, redundancy, the heatmap, and applying a calibration."""
