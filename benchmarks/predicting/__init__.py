"""Applying finished runs to unlabelled slides."""
