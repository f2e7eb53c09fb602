"""Each op in float64 NumPy, for checking only.

A reference takes whichever of its op's arguments it names. Float tensors arrive as float64 and dtypes as
their names. It returns the op's results, or the new values of the inputs that the op mutates. It may also
name `random_key`, the key that the op draws, and `unperturbed`, the arguments as they were before finite
differences moved one, for the part of an input that the op treats as a constant.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any
