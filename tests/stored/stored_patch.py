"""The patch inside a stored file, which holds its name."""


def in_pairs(x):
    return x.reshape(-1, 2)
