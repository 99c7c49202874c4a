"""What TorchScript does not compile."""
