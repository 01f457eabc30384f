"""Pixels to metres, tracks and the risk grid."""
