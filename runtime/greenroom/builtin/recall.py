"""Reading a Session's past for the model, at a cost that does not grow with the Session."""

import msgspec

from greenroom import Turn

from .conversation import PROMPT_SHARE, TALK_SHARE, Answer, Entry, Prompt, Result, abridge, size_of

NO_PROMPT = "[The start of this conversation is left out.]"
NO_ROOM = "[Left out for lack of room.]"
MAX_PASSED = 8 * 2**20  # bytes read beyond what fits, for the prompts and final answers among them
MIN_PASSED = 4096  # what each of those entries counts as, at least


async def recall(turn: Turn, budget: int) -> list[Entry]:
    """The newest memories, from a prompt on: more than `Conversation.fit` will keep."""
    entries: list[Entry] = []
    size, talk, passed, turn_id = 0, 0, 0, None
    async for memory in turn.memory.newest_first():
        try:
            entry, turn_id = msgspec.convert(memory.value, Entry), memory.turn_id
        except msgspec.ValidationError:
            break  # another kind of agent had this name then
        is_talk = isinstance(entry, Prompt) or (isinstance(entry, Answer) and not entry.calls)
        weight = min(size_of(entry), budget // PROMPT_SHARE if is_talk else budget)
        is_result = isinstance(entry, Result)
        entries.append(msgspec.structs.replace(entry, text=NO_ROOM) if is_result and passed else entry)
        size, talk = size + weight, talk + weight * is_talk
        if passed or (size > budget and not is_result):  # a round is taken whole
            passed += max(weight, MIN_PASSED)
        enough_talk = isinstance(entry, Prompt) and talk > budget // TALK_SHARE
        if passed and not is_result and (enough_talk or passed > MAX_PASSED):
            break
    if entries and not isinstance(entries[-1], Prompt):
        entries.append(Prompt(turn.text if turn_id == turn.id else NO_PROMPT))
    return entries[::-1]


async def retell(turn: Turn, budget: int) -> list[Entry]:
    """The newest messages, for a Session whose earlier Turns another agent ran."""
    entries: list[Entry] = []
    size = 0
    async for message in turn.history.newest_first():
        text = abridge(message.text, budget // PROMPT_SHARE)
        entries.append(Prompt(text) if message.role == "user" else Answer(text))
        if (size := size + size_of(text)) > budget:
            break
    if entries and not isinstance(entries[-1], Prompt):
        entries.append(Prompt(NO_PROMPT))
    return entries[::-1]
