"""A model's loss on data: `opwright.evaluate`, and the command over it."""

from __future__ import annotations

import datetime
import math
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

from opwright._files import read_text
from opwright.errors import InputFileError
from opwright.training import documents, objectives, precision, sources
from opwright.training.examples import Examples
from opwright.training.options import EvalOptions
from opwright.training.ranks import Ranks
from opwright.training.records import Document, Preference
from opwright.training.report import Report
from opwright.training.starting_model import StartingModel, default_batch_size


class Evaluation(TypedDict):
    loss: float
    """In nats a token."""
    perplexity: float
    tokens: int
    """Those that the loss covers, which are those that `finetune` would train on."""


def evaluate(model: str | os.PathLike[str], data: sources.Given, **options: Any) -> Evaluation:
    """The loss of a model, a run or an adapter on all of the data. `options` are those of `opwright eval`."""
    chosen, report = EvalOptions.checked("evaluate", options), Report()
    found = sources.to_evaluate(data)
    start = StartingModel(model, chosen)
    if chosen.chat_template:
        start.tokenizer.use_chat_template(read_text(chosen.chat_template), str(chosen.chat_template))
    encoding = start.encoding(chosen.seq_len or start.default_length, datetime.date.today())
    examples = Examples(_unpaired(documents.read(found.train, report, chosen.columns or ())), (), encoding, report)
    used = precision.default() if chosen.precision in (None, "auto") else str(chosen.precision)
    notes = [] if chosen.quiet else [*found.listing(), *report.listing(), precision.describe(used)]
    for line in (*notes, *(f"Warning: {warning}" for warning in report.warnings)):
        print(line, file=sys.stderr)
    batches = examples.in_order(chosen.batch_size or default_batch_size())
    [loss], tokens = objectives.measure(objectives.NextToken(start.load(None)), batches, None, used, Ranks())
    if not loss < math.log(sys.float_info.max):
        raise InputFileError(f"the loss of {model} is {loss}, so its weights are damaged")
    return {"loss": loss, "perplexity": math.exp(loss), "tokens": tokens}


def _unpaired(found: Iterable[Document]) -> Iterator[Document]:
    for document in found:
        if isinstance(document, Preference):
            remedy = "for the chosen answers' loss, pass --columns completion=chosen rejected="
            raise InputFileError(f"{document.where}: a preference has no perplexity; {remedy}")
        yield document
