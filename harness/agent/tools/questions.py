"""`askUserQuestions`: the built-in tool that the caller answers."""

from typing import Annotated, Literal

from pydantic import Field

from harness._util.models import WireModel

ASK_USER_QUESTIONS = "askUserQuestions"

_Filled = Annotated[str, Field(min_length=1)]


class QuestionOption(WireModel):
    id: _Filled
    label: _Filled
    description: str | None = None
    preview: str | None = None


class FreeForm(WireModel):
    secret: bool


class Question(WireModel):
    id: _Filled
    question: _Filled
    header: str | None = None
    options: list[QuestionOption] | None = None
    allow_multiple: bool | None = None
    allow_free_form: bool | FreeForm | None = None


class Questions(WireModel):
    """The tool's input."""

    allow_partial_answers: bool
    questions: list[Question] = Field(min_length=1)


class QuestionAnswer(WireModel):
    option_ids: list[str]
    freeform: str | None = Field(default=None, repr=False)


class Answered(WireModel):
    action: Literal["answered", "partially-answered"]
    answers: dict[str, QuestionAnswer]


class Unanswered(WireModel):
    action: Literal["declined", "cancelled"]


QuestionsOutput = Annotated[Answered | Unanswered, Field(discriminator="action")]
