"""Your backend: it serves the page, and trades its own key for a visitor's short-lived token.

GREENROOM_API_KEY is a key made with `--delegate`. It never leaves this process.
"""

import os

import httpx
from quart import Response, abort, request
from quart_trio import QuartTrio

GREENROOM_URL = os.environ.get("GREENROOM_URL", "http://127.0.0.1:7466")
PORT = int(os.environ.get("PORT", "8000"))
KEY = os.environ["GREENROOM_API_KEY"]

app = QuartTrio(__name__, static_folder="page", static_url_path="")


def current_actor() -> str:
    """Your own login check goes here. This one lets in whoever opens the page on this machine."""
    if request.headers.get("Origin") != f"http://127.0.0.1:{PORT}":
        abort(403)
    return "visitor"


@app.get("/")
async def page() -> Response:
    return await app.send_static_file("index.html")


@app.post("/token")
async def token() -> dict[str, str]:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}) as greenroom:
        response = await greenroom.post(
            f"{GREENROOM_URL}/v1/auth/tokens", json={"actor": current_actor(), "expires_in": 900}
        )
    return {"url": GREENROOM_URL, "secret": response.raise_for_status().json()["secret"]}


if __name__ == "__main__":
    app.run(port=PORT, use_reloader=False)
