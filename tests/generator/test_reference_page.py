"""docs/schema.md covers the whole language."""

import json

from support import ROOT

from opwright.gen import vocabulary
from opwright.gen.load import json_schema_text

PAGE = (ROOT / "docs/schema.md").read_text("utf-8")


def test_every_field_is_documented():
    schema = json.loads(json_schema_text())
    fields = {name for owner in (schema, *schema["$defs"].values()) for name in owner.get("properties", {})}
    assert not {name for name in fields if f"`{name}`" not in PAGE}


def test_every_function_and_attribute_is_documented():
    calls = [f"`{name}({function.parameters})`" for name, function in vocabulary.FUNCTIONS.items()]
    attributes = [
        f".{name}`"
        for name in vocabulary.TENSOR_ATTRIBUTES + vocabulary.DTYPE_ATTRIBUTES + vocabulary.DEVICE_ATTRIBUTES
    ]
    assert not [text for text in calls + attributes if text not in PAGE]
