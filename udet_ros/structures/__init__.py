"""Boxes, detections, annotations and cameras: the types that all parts share."""
