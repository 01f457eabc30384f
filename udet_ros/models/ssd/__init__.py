"""The SSD: backbone, heads, anchors, box coding and the model file."""
