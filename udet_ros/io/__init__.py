"""Data sets, drives, videos and bags as streams of frames, and writing results."""
