"""Whole-slide images to feature bags. Needs the `extract` extra."""
