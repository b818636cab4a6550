/**
 * The one WebSocket. It reconnects by itself, and then sends every unanswered request again, unchanged:
 * a command keeps its idempotency key, so it takes effect once. A restored server has forgotten keys, so
 * it is sent no command again.
 */

import { signal } from "@preact/signals";
import { isRetryable, Refusal } from "./errors";
import type * as api from "./types";

const SIGNED_OUT = 4401;
const TOO_LARGE = 1009;
const READY_TIMEOUT = 15_000;
const MISSED_HEARTBEATS = 2.5;
const MAX_RETRIES = 5;

/** Why a subscription is over. Unless it is `resync`, the same cursor is still good. */
export type Ending = "resync" | "ended";

interface Listeners {
  onListChange(change: api.ListChange): void;
  onSignedOut(): void;
}

interface Unanswered {
  message: api.ClientMessage;
  resolve(result: unknown): void;
  reject(error: Error): void;
}

interface Subscription {
  onEvents(events: api.Event[]): void;
  end(ending: Ending): void;
}

export class Connection {
  readonly status = signal<"connecting" | "online" | "reconnecting">("connecting");
  readonly identity = signal<api.Identity | undefined>(undefined);

  #socket?: WebSocket;
  #timer?: number; // with a socket, its watchdog; without one, the next attempt
  #failures = 0;
  #lastId = 0;
  readonly #unanswered = new Map<unknown, Unanswered>();
  readonly #subscriptions = new Map<string, Subscription>();
  readonly #greeted = Promise.withResolvers<void>();
  readonly #lifetime = new AbortController();

  constructor(
    private readonly token: string,
    private readonly listeners: Listeners,
  ) {
    // A phone that wakes up should not sit out the rest of a pause.
    const hurry = () => this.#socket ?? this.#connect();
    addEventListener("online", hurry, { signal: this.#lifetime.signal });
    document.addEventListener("visibilitychange", hurry, { signal: this.#lifetime.signal });
    this.#connect();
  }

  get online(): boolean {
    return this.status.value === "online";
  }

  async request<M extends api.Method>(method: M, params: api.Params<M>): Promise<api.Result<M>> {
    for (let retries = 0; ; retries++) {
      try {
        return (await this.#ask({ type: "request", id: ++this.#lastId, method, params })) as api.Result<M>;
      } catch (error) {
        if (!isRetryable(error) || retries === MAX_RETRIES) throw error;
        await pause(retries);
      }
    }
  }

  command<M extends api.Command>(method: M, params: Omit<api.Params<M>, "idempotencyKey">) {
    // Not `randomUUID`, which plain HTTP origins lack.
    const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
    return this.request(method, { ...params, idempotencyKey } as api.Params<M>);
  }

  /** Names the history that the server's sequences count. A restore changes it. */
  async storeId(): Promise<string> {
    await this.#greeted.promise;
    return this.identity.peek()!.storeId;
  }

  /** Follow a Session until the subscription ends, the socket drops or `abort` fires. */
  async follow(
    cursor: { sessionId: string; afterSequence: number; storeId?: string },
    onEvents: Subscription["onEvents"],
    abort: AbortSignal,
  ): Promise<Ending> {
    abort.throwIfAborted();
    const { sessionId } = cursor;
    const { promise: ended, resolve: end } = Promise.withResolvers<Ending>();
    const subscription = { onEvents, end };
    const unsubscribe = () => {
      this.#send({ type: "unsubscribe", id: ++this.#lastId, sessionId });
      end("ended");
    };
    abort.addEventListener("abort", unsubscribe);
    try {
      await this.#ask({ type: "subscribe", id: ++this.#lastId, runs: true, ...cursor }, () => {
        // Only what follows the response is this subscription's.
        if (!abort.aborted) this.#subscriptions.set(sessionId, subscription);
      });
      return await ended;
    } finally {
      abort.removeEventListener("abort", unsubscribe);
      if (this.#subscriptions.get(sessionId) === subscription) this.#subscriptions.delete(sessionId);
    }
  }

  close(): void {
    this.#lifetime.abort();
    this.#hangUp();
  }

  #ask(message: api.ClientMessage & { id: number }, onResponse?: () => void): Promise<unknown> {
    const { promise, resolve, reject } = Promise.withResolvers<unknown>();
    this.#unanswered.set(message.id, { message, reject, resolve: (r) => (onResponse?.(), resolve(r)) });
    this.#send(message);
    return promise;
  }

  #send(message: api.ClientMessage): void {
    if (this.status.peek() === "online") this.#socket?.send(JSON.stringify(message));
  }

  #connect(): void {
    const url = new URL("api/agent/web-shell/v1/ws", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    socket.onopen = () => socket.send(JSON.stringify({ type: "auth", token: this.token }));
    socket.onclose = ({ code }) => this.#dropped(code);
    socket.onmessage = ({ data }) => {
      this.#receive(JSON.parse(data));
      this.#after(MISSED_HEARTBEATS * this.identity.peek()!.heartbeatMs, () => this.#dropped());
    };
    this.#after(READY_TIMEOUT, () => this.#dropped());
  }

  #receive(message: api.ServerMessage): void {
    switch (message.type) {
      case "ready":
        this.#failures = 0;
        if (message.storeId !== (this.identity.peek() ?? message).storeId) this.#dropCommands();
        this.identity.value = message;
        this.#greeted.resolve();
        this.status.value = "online";
        this.#send({ type: "watch_sessions", id: ++this.#lastId });
        return this.#unanswered.forEach(({ message }) => this.#send(message));
      case "response":
        return this.#take(message.id)?.resolve(message.result);
      case "error":
        return this.#take(message.id)?.reject(new Refusal(message.error));
      case "events":
        return this.#subscriptions.get(message.sessionId)?.onEvents(message.events.flatMap(takeApart));
      case "ended":
        return this.#subscriptions.get(message.sessionId)?.end("ended");
      case "agent.session.resync_required":
        return this.#subscriptions.get(message.sessionId)?.end("resync");
      case "sessions":
        return this.listeners.onListChange(message);
    }
  }

  #dropCommands(): void {
    for (const [id, { message }] of this.#unanswered) {
      if (message.type === "request" && message.params?.idempotencyKey)
        this.#take(id)!.reject(
          new Error("The server was restored from a backup. Check the Session, then try again."),
        );
    }
  }

  #take(id: unknown): Unanswered | undefined {
    const unanswered = this.#unanswered.get(id);
    this.#unanswered.delete(id);
    return unanswered;
  }

  #dropped(code?: number): void {
    this.#hangUp();
    if (code === SIGNED_OUT) return this.listeners.onSignedOut();
    if (code === TOO_LARGE) {
      for (const id of this.#unanswered.keys())
        this.#take(id)?.reject(new Error("That is too large to send."));
    }
    this.status.value = "reconnecting";
    this.#subscriptions.forEach(({ end }) => end("ended"));
    this.#after(backoff(this.#failures++), () => this.#connect());
  }

  #hangUp(): void {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = undefined;
  }

  #after(delay: number, action: () => void): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, delay);
  }
}

/** Up to 5 s, and spread out, so that a restarted server is not met by every tab at once. */
function backoff(failures: number): number {
  return Math.min(250 * 2 ** failures, 5000) * (0.5 + Math.random() / 2);
}

export function pause(failures: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, backoff(failures)));
}

/** A run of deltas, as the Events that it stands for. */
function takeApart(event: api.Event): api.Event[] {
  if (!event.type.endsWith(".delta")) return [event];
  const { texts, ...shared } = event.data;
  return (texts as string[]).map((text, index) => ({
    ...event,
    sequence: event.sequence + index,
    data: { ...shared, text },
  }));
}
