"""Matching detections to labels, and scoring them."""
