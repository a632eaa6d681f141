"""`askUserQuestions`: the built-in tool that the caller answers."""

from typing import Annotated, Literal

from pydantic import Field

from harness._util.models import WireModel

ASK_USER_QUESTIONS = "askUserQuestions"

_Filled = Annotated[str, Field(min_length=1)]


class QuestionOption(WireModel):
    """One choice that a question offers.

    Attributes:
        id: What to put in an answer's `optionIds`.
        label: What to show.
        description: More about the choice.
        preview: A sample of what the choice leads to.
    """

    id: _Filled
    label: _Filled
    description: str | None = None
    preview: str | None = None


class FreeForm(WireModel):
    """How a typed answer is to be asked for.

    Attributes:
        secret: Whether what the user types should be hidden.
    """

    secret: bool


class Question(WireModel):
    """One question to the user.

    Attributes:
        id: Its key in `answers`.
        question: The text to show.
        header: A short title.
        options: The choices, if there are any.
        allow_multiple: Whether more than one may be chosen.
        allow_free_form: Whether the user may type an answer.
    """

    id: _Filled
    question: _Filled
    header: str | None = None
    options: list[QuestionOption] | None = None
    allow_multiple: bool | None = None
    allow_free_form: bool | FreeForm | None = None


class Questions(WireModel):
    """The input of an `askUserQuestions` call. Read it with `Questions.model_validate(call.input)`.

    Attributes:
        allow_partial_answers: Whether some questions may be left unanswered.
        questions: At least one question.
    """

    allow_partial_answers: bool
    questions: list[Question] = Field(min_length=1)


class QuestionAnswer(WireModel):
    """The options that the user chose for one question, and what they typed."""

    option_ids: list[str]
    freeform: str | None = Field(default=None, repr=False)


class Answered(WireModel):
    """The tool's output if the user answered, with the answers by question id."""

    action: Literal["answered", "partially-answered"]
    answers: dict[str, QuestionAnswer]


class Unanswered(WireModel):
    """The tool's output if the user gave no answer."""

    action: Literal["declined", "cancelled"]


QuestionsOutput = Annotated[Answered | Unanswered, Field(discriminator="action")]
