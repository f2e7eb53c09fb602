"""What `--dry-run` shows of the data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from opwright.models.tokenizer import Tokenizer
from opwright.training.examples import Examples
from opwright.training.rows import Rows

_EXAMPLES, _ENDS = 3, 200  # a longer part shows so many characters of each end


def show(console: Console, data: Examples, tokenizer: Tokenizer) -> None:
    marks = ("[[", "]]") if console.options.ascii_only else ("«", "»")
    rows, held = data.rows, data.held_rows
    console.print(f"Data: {_counts(rows)}")
    if held is rows:
        console.print(f"Held out: {data.held_out_examples:,} of its {data.held_out_examples + len(data):,} examples")
    else:
        console.print(f"Held-out data: {_counts(held)}")
    console.print(f"Fingerprint of the tokens: {data.fingerprint[:16]}")
    console.print(f"\nWhat is trained on stands between {marks[0]} and {marks[1]}. The rest is context.")
    labels = ["chosen", "rejected"] if rows.paired else [""]
    count = len(rows) // len(labels)
    for number in sorted({n * (count - 1) // (_EXAMPLES - 1) for n in range(_EXAMPLES)}):
        for side, label in enumerate(labels):
            row = rows[number * len(labels) + side]
            console.print(f"\nExample {number + 1:,}{label and ', '}{label}: {len(row):,} tokens", style="bold")
            console.print(_marked(row, tokenizer, marks))


def _counts(rows: Rows) -> str:
    return (
        f"{rows.records:,} record{'s' * (rows.records != 1)}, of which {rows.cut:,} cut short and "
        f"{rows.left_out:,} left out; {rows.tokens:,} tokens, of which the loss covers {rows.targets:,}"
    )


def _marked(row: Sequence[int], tokenizer: Tokenizer, marks: tuple[str, str]) -> Text:
    """Each part is decoded after those before it, since some tokenizers drop the space that opens a text."""
    text, start, shown = Text(), 0, 0
    tokens = [max(token, ~token) for token in row]
    for trained, part in itertools.groupby(token >= 0 and place > 0 for place, token in enumerate(row)):
        start += len(list(part))
        words = tokenizer.decode(tokens[:start], skip_special_tokens=False)[shown:]
        shown += len(words)
        if len(words) > 3 * _ENDS:
            words = f"{words[:_ENDS]} [... {len(words) - 2 * _ENDS:,} characters ...] {words[-_ENDS:]}"
        words = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in words)
        text.append(words.join(marks) if trained else words, "green" if trained else None)
    return text
