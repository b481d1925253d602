"""Seeded formulas in x and y, for the writers that take a formula apart."""

import random

# Each is bounded where its arguments are, so that nesting them stays well-conditioned.
FORMS = [
    *("({} + {})", "({} - {})", "({} * {})", "({} / (2 + abs({})))", "-{}", "{} ** 2"),
    *("maximum({}, {})", "minimum({}, {})", "where(x > y, {}, {})", "((x <= 0.5) * {})"),
    *("relu({})", "relu6({})", "leaky_relu({}, 0.25)", "elu({}, 2)", "hardtanh({}, -0.5, 2)"),
    *("tanh({})", "sigmoid({})", "silu({})", "softplus({})", "softsign({})", "selu({})"),
    *("sin({})", "atan({})", "erf({})", "log1p(abs({}))", "select(y, {}, {}, 1, 0.75)"),
]


def random_formula(seed):
    chance = random.Random(seed)

    def term(depth):
        if not depth:
            return chance.choice(["x", "y", "x", "y", "0.5", "3", "1", "(-1)"])
        form = chance.choice(FORMS)
        return "(" + form.format(*(term(chance.randrange(depth)) for _ in range(2))) + ")"

    return f"x + y * {term(4)} + {term(4)}"
