/** One open Session: its newest page, then the stream after that page, and older pages on demand. */

import { signal } from "@preact/signals";
import { pause, type Connection } from "../api/connection";
import { isRefusal, isRetryable } from "../api/errors";
import type { Event } from "../api/types";
import { Blocks, type Block } from "./blocks";
import { readPage } from "./pages";

export class Transcript {
  /** Undefined until the newest page is in. Changes at most once a frame, however fast events come. */
  readonly blocks = signal<Block[] | undefined>(undefined);
  readonly olderCursor = signal<string | null>(null);
  /** Why following has stopped for good. */
  readonly failure = signal<unknown>(undefined);

  #blocks = new Blocks();
  #sequence = 0; // of the last event applied
  #oldest = Infinity; // where the oldest loaded page starts
  #frame = 0;
  #closed = false;
  #subscription = new AbortController();

  constructor(
    private readonly connection: Connection,
    readonly sessionId: string,
    private readonly onSessionFailed: () => void,
  ) {
    this.#run().catch((error) => (this.failure.value = error));
  }

  close(): void {
    this.#closed = true;
    this.#subscription.abort();
  }

  async loadOlder(): Promise<void> {
    const blocks = this.#blocks;
    try {
      const page = await readPage(this.connection, this.sessionId, this.olderCursor.peek(), blocks);
      if (blocks !== this.#blocks) return;
      this.#oldest = page.firstSequence;
      this.#show(page.nextCursor);
    } catch (error) {
      if (!isRefusal(error, "message_projection_changed")) throw error;
      // A retraction or a rebuild has ended the cursor. Load again, one page further back.
      this.#oldest -= 1;
      this.#subscription.abort();
    }
  }

  async #run(): Promise<void> {
    while (!this.#closed) {
      this.#subscription = new AbortController();
      try {
        await this.#load();
        await this.#follow(this.#subscription.signal);
      } catch (error) {
        const outdated = isRefusal(error, "message_projection_changed", "invalid_event_cursor");
        if (!outdated && !isRetryable(error)) throw error;
        await pause(0);
      }
    }
  }

  /**
   * Reads back to where the reader was, and at least to the start of a Turn: its answer is one Item,
   * which may begin many tool calls ago. What is shown stays until all of that is in.
   */
  async #load(): Promise<void> {
    const blocks = new Blocks();
    let page = await readPage(this.connection, this.sessionId, null, blocks);
    const { coveredSequence } = page;
    while (page.nextCursor && !this.#closed && (!page.startsTurn || page.firstSequence > this.#oldest)) {
      page = await readPage(this.connection, this.sessionId, page.nextCursor, blocks);
    }
    this.#blocks = blocks;
    this.#sequence = coveredSequence;
    this.#oldest = page.firstSequence || Infinity;
    this.#show(page.nextCursor);
  }

  /** Returns when the transcript must be loaded again. */
  async #follow(abort: AbortSignal): Promise<void> {
    const onEvents = (events: Event[]) => this.#apply(events);
    while (!abort.aborted) {
      try {
        if ((await this.connection.follow(this.sessionId, this.#sequence, onEvents, abort)) === "resync")
          return;
      } catch (error) {
        if (!isRetryable(error)) throw error;
      }
      if (!abort.aborted) await pause(0);
    }
  }

  #apply(events: Event[]): void {
    for (const event of events) {
      this.#blocks.addEvent(event);
      this.#sequence = event.sequence;
      if (event.type === "session.failed") this.onSessionFailed();
    }
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.blocks.value = this.#blocks.inOrder();
    });
  }

  #show(olderCursor: string | null): void {
    this.blocks.value = this.#blocks.inOrder();
    this.olderCursor.value = olderCursor;
  }
}
