"""An agent's permission request, as an Action.

Only `allow_once` and `reject_once` are ever chosen. An "always" would outlast the decision, let
later calls past the log, and may write to the user's settings.
"""

from msgspec.structs import replace

from ...sessions.tool_calls import ToolCall
from ...sessions.turn import RunningTurn
from .connection import Message, dig, members


async def decide(turn: RunningTurn, call: ToolCall, params: Message) -> tuple[bool, Message | None]:
    """Whether the call may go ahead, and the answer for the agent if one of its options fits."""
    options = members(params.get("options"))
    allows = [option for option in options if option.get("kind") == "allow_once"]
    questions = members(dig(params, "toolCall", "_meta", "qwenQuestions"))
    if allows and questions:
        if (answers := await _ask_each(turn, call, questions)) is not None:
            return True, _selected(allows[0]) | {"answers": answers}
    elif len(allows) > 1:
        if (index := await turn.ask(call, [str(option.get("name")) for option in allows])) is not None:
            return True, _selected(allows[index])
    elif allows and await turn.approve(call):
        return True, _selected(allows[0])
    return False, next((_selected(option) for option in options if option.get("kind") == "reject_once"), None)


async def _ask_each(turn: RunningTurn, call: ToolCall, questions: list[Message]) -> dict[str, str] | None:
    answers = {}
    for number, question in enumerate(questions):
        choices = [str(option.get("label")) for option in members(question.get("options"))]
        index = await turn.ask(replace(call, title=str(question.get("question")), input=question), choices)
        if index is None:
            return None
        answers[str(number)] = choices[index]
    return answers


def _selected(option: Message) -> Message:
    return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
