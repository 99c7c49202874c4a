"""Python that an FX Proxy cannot stand in for."""
