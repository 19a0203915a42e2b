"""Datasets as users name, register and check them."""
