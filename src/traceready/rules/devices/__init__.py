"""Tensors that stay on one device, or that a capture keeps as unnamed constants."""
