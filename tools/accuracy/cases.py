"""Every case, by its label."""

from tools.accuracy.activations import ACTIVATIONS
from tools.accuracy.functions import ARITHMETIC, FUNCTIONS, LOGIC

CASES = {case.label: case for case in (*ARITHMETIC, *LOGIC, *FUNCTIONS, *ACTIVATIONS)}
