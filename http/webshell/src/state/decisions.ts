/** Who answered the approvals and questions of a Session's tool calls. Read only for cards that are shown. */

import { signal, type Signal } from "@preact/signals";
import type { Connection } from "../api/connection";
import type { Decision } from "../api/types";

const TURNS_PER_REQUEST = 100;

export class Decisions {
  readonly #byTurn = new Map<string, Signal<Decision[]>>();
  readonly #wanted = new Set<string>();

  constructor(
    private readonly connection: Connection,
    private readonly sessionId: string,
  ) {}

  of(turnId: string, callId: string | undefined): Decision | undefined {
    if (!this.#byTurn.has(turnId)) {
      this.#byTurn.set(turnId, signal([]));
      this.refresh(turnId);
    }
    return this.#byTurn.get(turnId)!.value.find(({ functionCallId }) => functionCallId === callId);
  }

  /** One Turn's, or all that have been asked for. */
  refresh(turnId?: string): void {
    if (this.#wanted.size === 0) setTimeout(() => this.#read());
    for (const id of turnId ? [turnId] : this.#byTurn.keys()) if (this.#byTurn.has(id)) this.#wanted.add(id);
  }

  async #read(): Promise<void> {
    const wanted = [...this.#wanted];
    this.#wanted.clear();
    while (wanted.length > 0) {
      const turnIds = wanted.splice(0, TURNS_PER_REQUEST);
      // The transcript reports a Session that cannot be read.
      const found = await this.connection
        .request("actions/decisions/query", { sessionId: this.sessionId, turnIds })
        .catch(() => undefined);
      for (const id of found ? turnIds : []) {
        const [known, read] = [this.#byTurn.get(id)!, found!.data.filter(({ turnId }) => turnId === id)];
        if (read.length > known.peek().length) known.value = read;
      }
    }
  }
}
