"""Fitting what makes the published uncertainty true."""
