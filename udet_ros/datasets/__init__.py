"""Labelled frames, from any of the supported formats."""
