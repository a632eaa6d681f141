import json
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from mock_sandbox.model.schemas import example, inlined


class Reason(BaseModel):
    kind: Literal["safe", "risky"]
    note: str = Field(min_length=12)
    code: str = Field(max_length=3)
    cause: "Reason | None"


class Verdict(BaseModel):
    reasons: list[Reason] = Field(min_length=2)
    confidence: float = Field(gt=0, lt=1)
    rank: int = Field(gt=5)
    debt: int = Field(lt=0)
    either: Reason | int


@pytest.mark.parametrize(
    "schema",
    [
        Verdict.model_json_schema(),
        Reason.model_json_schema(),
        {"allOf": [{"required": ["a"]}, {"properties": {"b": {"type": "null"}}, "required": ["b"]}]},
        {"$ref": "#/definitions/a~1b/oneOf/0", "definitions": {"a/b": {"oneOf": [{"type": "boolean"}]}}},
        {"properties": {"anything": True}, "required": ["anything"]},
    ],
)
def test_an_example_fits_its_schema(schema):
    jsonschema.validate(example(schema), schema)


@pytest.mark.parametrize("reference", ["#", "#/$defs/loop", "#/$defs/missing", "https://example.test/schema"])
def test_a_reference_that_leads_nowhere_allows_anything(reference):
    assert example({"$ref": reference, "$defs": {"loop": {"$ref": "#/$defs/loop"}}}) == {}


def test_references_that_multiply_are_bounded():
    def level(number):
        return {"properties": {name: {"$ref": f"#/$defs/{number + 1}"} for name in "abcd"}, "required": list("abcd")}

    schema = {"$ref": "#/$defs/0", "$defs": {str(number): level(number) for number in range(2000)}}
    assert list(inlined(schema)["properties"]) == list("abcd")
    assert len(json.dumps(example(schema))) < 200_000


def test_lists_that_multiply_are_bounded():
    schema = {"type": "boolean"}
    for _ in range(20):
        schema = {"type": "array", "minItems": 50, "items": schema}
    assert len(json.dumps(example(schema))) < 1_000_000
