"""int(ceil(a / b)) is right for float and negative divisors."""

import math

import torch


def steps(a, b):
    return int(math.ceil(a / b))


def observe():
    return [steps(8, 2.5), steps(7, 0.5), steps(7, -2)]
