"""One spelling for each formula of sizes: a polynomial in sizes and in their floor quotients.

In it, `h + (4 - h % 4) % 4` is `4 * ((h + 3) // 4)`, so that it visibly divides by 4.
"""

import math
from functools import lru_cache
from typing import Any

import sympy

from traceready.backends.export.symbolic.private import FloorDiv

_REMEMBERED = 4096


def terms(polynomial: Any) -> dict[Any, int]:
    """The coefficient of each product. That of 1 is the constant."""
    pairs = (term.as_coeff_Mul() for term in sympy.Add.make_args(polynomial))
    return {product: int(coefficient) for coefficient, product in pairs if coefficient}


def parts(product: Any) -> list[Any]:
    """The factors of one term, in which a square is there twice."""
    powers = (factor.as_base_exp() for factor in sympy.Mul.make_args(product))
    return [base for base, exponent in powers for _ in range(exponent) if base != 1]


def product_of(*polynomials: Any) -> Any:
    result = sympy.Integer(1)
    for one in polynomials:
        left, right = map(sympy.Add.make_args, (result, one))
        result = sympy.Add(*(a * b for a in left for b in right))
    return result


def substituted(polynomial: Any, values: dict[Any, Any]) -> Any:
    """The polynomial with other values for some factors. Quotients are not looked into."""
    return sympy.Add(
        *(
            product_of(sympy.Integer(count), *(values.get(part, part) for part in parts(product)))
            for product, count in terms(polynomial).items()
        )
    )


def variables(polynomial: Any) -> set[Any]:
    return {part for product in terms(polynomial) for part in parts(product)}


@lru_cache(_REMEMBERED)
def factored(polynomial: Any) -> tuple[int, tuple[Any, ...]]:
    """A number and the irreducible factors, whose product is the polynomial."""
    found = terms(polynomial)
    if len(found) <= 1:
        product, count = next(iter(found.items()), (sympy.Integer(1), 0))
        return count, tuple(parts(product))
    if shared := set.intersection(*(set(parts(product)) for product in found)):
        factor = min(shared, key=sympy.default_sort_key)
        count, rest = factored(sympy.Add(*(p / factor * c for p, c in found.items())))
        return count, (factor, *rest)
    # Stand-ins keep sympy from rearranging what is inside the quotients.
    originals = sorted(variables(polynomial), key=sympy.default_sort_key)
    names = sympy.symbols(f"v:{len(originals)}")
    plain = substituted(polynomial, dict(zip(originals, names, strict=True)))
    count, factors = sympy.factor_list(plain, *names)
    back = dict(zip(names, originals, strict=True))
    return int(count), tuple(substituted(f, back) for f, times in factors for _ in range(times))


def cancelled(top: Any, bottom: Any) -> tuple[Any, Any]:
    """A fraction in its lowest terms."""
    (above, upper), (below, lower) = factored(top), factored(bottom)
    if not below:
        return top, bottom
    kept, left = list(upper), list[Any]()
    for factor in lower:
        (kept.remove if factor in kept else left.append)(factor)
    common = math.gcd(above, below) * (1 if below > 0 else -1)
    above, below = sympy.Integer(above // common), sympy.Integer(below // common)
    return product_of(above, *kept), product_of(below, *left)


@lru_cache(_REMEMBERED)
def quotient(top: Any, bottom: Any) -> Any:
    """`top // bottom`. What it leaves to divide is not negative, since ONNX rounds towards 0."""
    if top == 0 and bottom != 0:
        return top
    if not bottom.is_Integer or bottom < 0:
        top, bottom = cancelled(top, bottom)
    if not bottom.is_Integer or bottom == 0:
        even = sympy.Add(*(p * c for p, c in terms(top).items() if bottom in parts(p)))
        whole = cancelled(even, bottom)[0] if even else 0
        return whole + FloorDiv(top - even, bottom, evaluate=False)
    divisor, found = int(bottom), terms(top)
    constant = found.pop(sympy.Integer(1), 0)
    uneven = {product: count for product, count in found.items() if count % divisor}
    if uneven and all(count < 0 for count in uneven.values()):
        return -quotient(divisor - 1 - top, bottom)
    whole = sympy.Add(constant // divisor, *(p * (c // divisor) for p, c in found.items()))
    if not uneven:
        return whole
    common = math.gcd(divisor, *uneven.values())
    rest = sympy.Add(*(p * (c % divisor // common) for p, c in uneven.items()))
    offset, divisor = constant % divisor // common, divisor // common
    if isinstance(rest, FloorDiv) and rest.args[1].is_Integer:
        inner, step = rest.args
        return whole + quotient(inner + offset * step, step * divisor)
    return whole + FloorDiv(rest + offset, sympy.Integer(divisor), evaluate=False)


@lru_cache(_REMEMBERED)
def length_of(formula: Any) -> int:
    return 1 + sum(map(length_of, formula.args))
