"""Drives, videos, folders and bags as streams of frames, and writing results."""
