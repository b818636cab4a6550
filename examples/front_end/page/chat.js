// Talks to Greenroom directly, from another origin, with a token from our backend.

const log = document.querySelector("[role=log]");
const problem = document.querySelector("[role=alert]");
const form = document.querySelector("form");

let token;
let lastSequence = 0;

async function newToken() {
  const response = await fetch("token", { method: "POST" });
  if (!response.ok) throw new Error("The backend gave no token.");
  return response.json();
}

async function post(path, body) {
  const key = crypto.randomUUID();
  const send = () =>
    fetch(`${token.url}/v1/agents/sessions${path}`, {
      method: "POST",
      headers: {
        Authorization: `Bearer ${token.secret}`,
        "Content-Type": "application/json",
        "Idempotency-Key": key,
      },
      body: JSON.stringify(body),
    });
  token ??= await newToken();
  let response = await send();
  if (response.status === 401) {
    token = await newToken();
    response = await send();
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

function paragraph(id, className = "") {
  return (
    document.getElementById(id) ??
    log.appendChild(Object.assign(document.createElement("p"), { id, className }))
  );
}

const HANDLERS = {
  "turn.accepted": ({ item_id, data }) => paragraph(item_id, "prompt").append(data.input[0].text),
  "item.output_text.delta": ({ item_id, data }) => paragraph(item_id).append(data.text),
  "turn.failed": ({ event_id, data }) => paragraph(event_id).append(data.message),
};

// An EventSource can send no header, so it gets a ticket. It reconnects and resumes by itself.
async function follow(sessionId) {
  const ticket = await post(`/${sessionId}/tickets`, {});
  const events = new EventSource(`${ticket.url}&after=${lastSequence}`);
  for (const [type, handle] of Object.entries(HANDLERS)) {
    events.addEventListener(type, ({ data }) => {
      const event = JSON.parse(data);
      lastSequence = event.sequence;
      handle(event);
    });
  }
  // It gives up when it is refused, as it is once the ticket has expired with its token.
  events.onerror = () => events.readyState === EventSource.CLOSED && follow(sessionId).catch(report);
}

function report(error) {
  problem.textContent = error.message;
}

async function start() {
  const sessionId = (sessionStorage.sessionId ??= (await post("", { agent_id: "parrot" })).id);
  await follow(sessionId);
  form.onsubmit = (event) => {
    event.preventDefault();
    problem.textContent = "";
    const input = [{ type: "input_text", text: form.elements.prompt.value }];
    post(`/${sessionId}/events`, { type: "agent.session.input.message", input }).then(
      () => form.reset(),
      report,
    );
  };
  form.querySelector("button").disabled = false;
}

start().catch(report);
