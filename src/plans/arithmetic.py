"""The integer arithmetic of launch sizes."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
