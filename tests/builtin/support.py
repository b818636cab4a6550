from tests.support.model import call


def shell(command, index=0):
    return call("run_shell_command", {"command": command}, index)


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def prompts(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def notices(events, code):
    found = [event["data"] for event in events if event["type"] == "agent.notice"]
    return [notice["message"] for notice in found if notice["code"] == code]


async def ending(api, session):
    """The first Turn's terminal event."""
    async with api.follow(session) as stream:
        return await stream.until()


async def answers(api, session):
    """What each Turn said, less what was withdrawn."""
    return [
        "".join(part["text"] for part in item["content"] if part["type"] == "output_text")
        for item in await api.items(session)
        if item["type"] == "message" and item["role"] == "assistant"
    ]
