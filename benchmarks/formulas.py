"""Random formulas as text, finite and well conditioned for inputs of ordinary size."""

import numpy as np

# Each `{}` is a term. `{name}` is an input, so that no rounding error moves an element over a jump.
_UNARY = (
    *("tanh({})", "sigmoid({})", "silu({})", "gelu({})", "softplus({})", "relu({})", "erf({})"),
    *("sin({})", "cos({})", "atan({})", "square({})", "exp(-square({}))", "log1p(abs({}))"),
    *("sqrt(1 + square({}))", "clamp({}, -2, 3)", "({number} * {})", "({} + {number})"),
)
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})") * 3,
    *("({} / (1 + square({})))", "maximum({}, {})", "where({name} > 0, {}, {})"),
)


def random_formula(rng: np.random.Generator, inputs: int, unary: int, repeats: int = 0) -> str:
    """A tree with `unary` one-sided steps that reads every input, and `repeats` of them again."""
    names = [f"x{index}" for index in range(inputs)]
    terms = [*names, *rng.choice(names, repeats).tolist()]
    while unary or len(terms) > 1:
        is_unary = rng.random() < unary / (unary + len(terms) - 1)
        template = str(rng.choice(_UNARY if is_unary else _BINARY))
        used = [terms.pop(rng.integers(len(terms))) for _ in range(template.count("{}"))]
        if len(set(used)) < len(used):  # x - x would be no work at all
            template = "({} * {})"
        number = round(rng.uniform(0.3, 1.9), 2)
        terms.append(template.format(*used, name=rng.choice(names), number=number))
        unary -= is_unary
    return terms[0][1:-1] if terms[0].startswith("(") else terms[0]
