"""Finds in WGSL the two things that FXC, DirectX's older compiler, is known to refuse."""

import re

_FUNCTION = re.compile(r"\bfn (\w+)\s*\(")
_TOKEN = re.compile(r"[{}]|\breturn\b|\b\w+(?=\s*\()")


def faults(source):
    code = re.sub(r"//.*", "", source)
    return [*twin_zeros(code), *returns_before_barriers(code)]


def twin_zeros(code):
    """naga writes a helper for each spelling of a zero, as in `Vec()` and `vec4<f32>()`, under one name (X3003)."""
    aliases = dict(re.findall(r"\balias (\w+) = ([^;]+);", code))

    def plain(spelling):
        return re.sub(r"\w+", lambda word: plain(aliases[word[0]]) if word[0] in aliases else word[0], spelling)

    spellings = {}
    for zero in re.findall(r"\b(\w+(?:<\w+>)?)\(\)", code):
        if zero in aliases or re.fullmatch(r"vec\d<\w+>|[fiu]32", zero):
            spellings.setdefault(plain(zero), set()).add(zero if zero in aliases else plain(zero))
    return [
        f"{' and '.join(sorted(found))} are both zeros of {kind}" for kind, found in spellings.items() if len(found) > 1
    ]


def returns_before_barriers(code):
    """FXC inlines every call, and takes all that follows an early return for varying flow (X3663)."""
    parts = _FUNCTION.split(code)
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    known = {}

    def events(name):
        """`r` for an early return and `b` for a barrier, in the order of the text."""
        if name not in known:
            depth, found = 0, ""
            for token in _TOKEN.findall(bodies[name]):
                depth += (token == "{") - (token == "}")
                if token == "}" and not depth:
                    break
                if token in bodies:
                    found += events(token)
                found += "r" * (token == "return" and depth > 1) + "b" * token.endswith("Barrier")
            known[name] = re.sub(r"(.)\1+", r"\1", found)
        return known[name]

    if "rb" not in events("entry_point"):
        return []
    return [f"an early return comes before a barrier; see {', '.join(name for name in known if 'r' in known[name])}"]
