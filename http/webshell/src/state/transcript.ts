/**
 * One open Session: its newest page, then the stream after that page, and older pages on demand.
 *
 * Opened at a place far from the end, it holds only the pages around that place, and takes later ones on
 * demand too. Once they reach the end, the stream adds to them as usual.
 */

import { batch, signal } from "@preact/signals";
import { pause, type Connection } from "../api/connection";
import { isRefusal, isRetryable } from "../api/errors";
import type { Event } from "../api/types";
import { Blocks, type Block } from "./blocks";
import { Decisions } from "./decisions";
import { readPage, type Start } from "./pages";

const AFTER_PLACE = 30; // Items
const LATER_PAGE = 100;

export class Transcript {
  /** Undefined until the first page is in. Changes at most once a frame, however fast events come. */
  readonly blocks = signal<Block[] | undefined>(undefined);
  readonly olderCursor = signal<string | null>(null);
  /** Where the last loaded Item starts, while there are later ones. */
  readonly laterAfter = signal<number | undefined>(undefined);
  /** Rises whenever the queue may have changed. */
  readonly queueVersion = signal(0);
  /** Why following has stopped for good. */
  readonly failure = signal<unknown>(undefined);
  decisions: Decisions;

  #blocks = new Blocks();
  #storeId?: string; // of the store that the Blocks and the sequences are from
  #covered = 0; // the Blocks lack no event up to here
  #sequence = 0; // of the last event received
  #oldest = Infinity; // where the oldest loaded page starts
  #newest?: number; // as `laterAfter`, but ahead of what is shown
  #turnId?: string; // of the last event that named one
  #stale = true;
  #frame = 0;
  #closed = false;
  #subscription = new AbortController();

  constructor(
    private readonly connection: Connection,
    readonly sessionId: string,
    private place: number | undefined,
    private readonly onSessionFailed: () => void,
  ) {
    this.decisions = new Decisions(connection, sessionId);
    this.#run().catch((error) => (this.failure.value = error));
  }

  close(): void {
    this.#closed = true;
    this.#subscription.abort();
  }

  async loadOlder(): Promise<void> {
    const blocks = this.#blocks;
    try {
      const page = await this.#read({ cursor: this.olderCursor.peek() }, blocks);
      if (blocks !== this.#blocks) return;
      this.#oldest = page.firstSequence;
      this.#show(page.olderCursor);
    } catch (error) {
      if (!isRefusal(error, "message_projection_changed")) throw error;
      // A retraction or a rebuild has ended the cursor. Load again, one page further back.
      this.#oldest -= 1;
      this.#stale = true;
      this.#subscription.abort();
    }
  }

  async loadLater(): Promise<void> {
    const [blocks, afterSequence] = [this.#blocks, this.#newest];
    if (afterSequence === undefined) return;
    const page = await this.#read({ afterSequence, limit: LATER_PAGE }, blocks);
    if (blocks !== this.#blocks || this.#stale) return;
    this.#newest = page.hasMore ? page.lastSequence : undefined;
    this.#show(this.olderCursor.peek());
    if (page.hasMore) return;
    // Receive again what was passed over meanwhile.
    this.#sequence = Math.min(this.#covered, page.coveredSequence);
    this.#subscription.abort();
  }

  #read(start: Start, blocks: Blocks) {
    return readPage(this.connection, this.sessionId, start, blocks);
  }

  async #run(): Promise<void> {
    while (!this.#closed) {
      const { signal: abort } = (this.#subscription = new AbortController());
      try {
        if (this.#stale) await this.#load();
        if (!abort.aborted) await this.#follow(abort);
      } catch (error) {
        if (isRefusal(error, "message_projection_changed", "invalid_event_cursor")) this.#stale = true;
        else if (!isRetryable(error)) throw error;
        await pause(0);
      }
    }
  }

  /**
   * Reads back to where the reader was, and at least to the start of a Turn: its answer is one Item,
   * which may begin many tool calls ago. What is shown stays until all of that is in.
   */
  async #load(): Promise<void> {
    const storeId = await this.connection.storeId();
    if (storeId !== (this.#storeId ?? storeId)) this.#forget();
    const blocks = new Blocks();
    if (this.place) {
      const ahead = await this.#read({ afterSequence: this.place - 1, limit: AFTER_PLACE }, new Blocks());
      this.#newest = ahead.hasMore ? ahead.lastSequence : undefined;
      this.#oldest = this.place;
      this.place = undefined;
    }
    let page = await this.#read({ throughSequence: this.#newest }, blocks);
    const { coveredSequence } = page;
    while (page.olderCursor && !this.#closed && (!page.startsTurn || page.firstSequence > this.#oldest)) {
      page = await this.#read({ cursor: page.olderCursor }, blocks);
    }
    this.#blocks = blocks;
    this.#storeId = storeId;
    this.#sequence = this.#covered = coveredSequence;
    this.#oldest = page.firstSequence || Infinity;
    this.#stale = false;
    this.decisions.refresh();
    this.queueVersion.value++;
    this.#show(page.olderCursor);
  }

  /** The server was restored from a backup, so sequences may mean something else now. */
  #forget(): void {
    this.#oldest = Infinity;
    this.#newest = undefined;
    this.decisions = new Decisions(this.connection, this.sessionId);
  }

  async #follow(abort: AbortSignal): Promise<void> {
    const cursor = { sessionId: this.sessionId, afterSequence: this.#sequence, storeId: this.#storeId };
    const ending = await this.connection.follow(
      cursor,
      (events) => abort.aborted || this.#apply(events),
      abort,
    );
    if (ending === "resync") this.#stale = true;
    else if (!abort.aborted) await pause(0);
  }

  #apply(events: Event[]): void {
    for (const event of events) {
      if (this.#newest === undefined) this.#blocks.addEvent(event);
      this.#sequence = event.sequence;
      this.#turnId = event.turnId ?? this.#turnId;
      if (event.type === "session.failed") this.onSessionFailed();
      if (event.type === "queue.updated") this.queueVersion.value++;
      if (event.type === "action.updated" && event.data.state === "decided")
        this.decisions.refresh(this.#turnId);
    }
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.blocks.value = this.#blocks.inOrder();
    });
  }

  #show(olderCursor: string | null): void {
    batch(() => {
      this.blocks.value = this.#blocks.inOrder();
      this.olderCursor.value = olderCursor;
      this.laterAfter.value = this.#newest;
    });
  }
}
