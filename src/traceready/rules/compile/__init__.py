"""What breaks the graph of `torch.compile(fullgraph=True)`."""
