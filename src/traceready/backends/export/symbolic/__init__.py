"""Keeps the sizes of an export free: fewer guards, and each of them needed."""
