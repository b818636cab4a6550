/**
 * The Sessions that this tab knows of, kept current by the server.
 *
 * Reads and pushed changes are applied in turn, so a slow read never overwrites a later change.
 */

import { computed, signal } from "@preact/signals";
import type { Connection } from "../api/connection";
import { isRefusal, messageOf } from "../api/errors";
import type { ListChange, Session } from "../api/types";
import { openSessionId } from "./route";

const PAGE_SIZE = 50;

export interface Filter {
  archived: boolean;
  title: string;
}

export type Activity = "idle" | "running" | "blocked";

export function activityOf({ activeTurn: turn }: Session): Activity {
  if (!turn || turn.completedAt) return "idle";
  return turn.pendingActionId ? "blocked" : "running";
}

export function titleOf(session: Pick<Session, "title">): string {
  return session.title || "Untitled Session";
}

export class SessionList {
  readonly known = signal<ReadonlyMap<string, Session>>(new Map());
  readonly filter = signal<Filter>({ archived: false, title: "" });
  /** Where the filter's next page starts: undefined before the first, null after the last. */
  readonly cursor = signal<string | null | undefined>(undefined);
  readonly problem = signal("");

  readonly matching = computed(() => {
    const { archived, title } = this.filter.value;
    const wanted = title.trim().toLowerCase();
    return [...this.known.value.values()]
      .filter((session) => (session.status === "archived") === archived)
      .filter((session) => (session.title ?? "").toLowerCase().includes(wanted))
      .sort((a, b) => b.createdAt - a.createdAt);
  });

  #queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly connection: Connection,
    private readonly onChange: (before: Session | undefined, after: Session) => void,
  ) {}

  apply({ changed, removed, reload }: ListChange): void {
    if (reload) return this.reload();
    this.#inTurn(() => {
      changed.forEach((session) => this.onChange(this.known.peek().get(session.sessionId), session));
      this.#update(changed, removed);
    });
  }

  reload(): void {
    this.#inTurn(async () => {
      const before = this.known.peek();
      const [open, page] = await Promise.all([this.#get(openSessionId.peek()), this.#page(null)]);
      this.#update([...open, ...page], [...before.keys()]);
      for (const session of this.known.peek().values()) {
        if (before.has(session.sessionId)) this.onChange(before.get(session.sessionId), session);
      }
    });
  }

  search(change: Partial<Filter>): void {
    const filter = (this.filter.value = { ...this.filter.peek(), ...change });
    this.cursor.value = undefined;
    this.#inTurn(async () => {
      if (filter === this.filter.peek()) this.#update(await this.#page(null));
    });
  }

  loadMore(): void {
    this.#inTurn(async () => {
      const cursor = this.cursor.peek();
      if (cursor) this.#update(await this.#page(cursor));
    });
  }

  /** Read one Session, which may be on no page that is loaded. */
  refresh(sessionId: string): void {
    this.#inTurn(async () => this.#update(await this.#get(sessionId), [sessionId]));
  }

  #inTurn(step: () => void | Promise<void>): void {
    this.#queue = this.#queue.then(step).catch((error) => (this.problem.value = messageOf(error)));
  }

  async #page(cursor: string | null): Promise<Session[]> {
    const filter = this.filter.peek();
    const page = await this.connection.request("sessions/query", {
      archiveState: filter.archived ? "archived" : "unarchived",
      titleQuery: filter.title,
      limit: PAGE_SIZE,
      cursor,
    });
    if (filter === this.filter.peek()) this.cursor.value = page.nextCursor;
    this.problem.value = "";
    return page.data;
  }

  async #get(sessionId: string | undefined): Promise<Session[]> {
    try {
      return sessionId ? [await this.connection.request("sessions/get", { sessionId })] : [];
    } catch (error) {
      if (isRefusal(error, "session_not_found")) return [];
      throw error;
    }
  }

  #update(changed: Session[], removed: string[] = []): void {
    const known = new Map(this.known.peek());
    removed.forEach((sessionId) => known.delete(sessionId));
    changed.forEach((session) => known.set(session.sessionId, session));
    this.known.value = known;
  }
}
