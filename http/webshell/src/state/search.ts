/** The hits of one query, a page at a time. */

import { signal } from "@preact/signals";
import type { Connection } from "../api/connection";
import type { Hit } from "../api/types";

const TYPING_PAUSE = 200;

export class Results {
  /** Undefined until the first page is in. */
  readonly hits = signal<Hit[] | undefined>(undefined);
  readonly cursor = signal<string | null>(null);
  readonly loading = signal(true);
  readonly failure = signal<unknown>(undefined);

  readonly #timer: number;

  constructor(
    private readonly connection: Connection,
    private readonly query: string,
    private readonly sessionId?: string,
  ) {
    this.#timer = setTimeout(() => this.loadMore(), TYPING_PAUSE);
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  async loadMore(): Promise<void> {
    const { query, sessionId } = this;
    this.loading.value = true;
    this.failure.value = undefined;
    try {
      const page = await this.connection.request("search/query", {
        query,
        sessionId,
        cursor: this.cursor.peek(),
      });
      this.hits.value = [...(this.hits.peek() ?? []), ...page.data];
      this.cursor.value = page.nextCursor;
    } catch (error) {
      this.failure.value = error;
    } finally {
      this.loading.value = false;
    }
  }
}

/** A snippet in pieces, of which the odd ones are matches. The server counts code points. */
export function piecesOf({ snippet, highlights }: Hit): string[] {
  const characters = [...snippet];
  const edges = [0, ...highlights.flatMap(({ start, end }) => [start, end])];
  return edges.map((start, index) => characters.slice(start, edges[index + 1]).join(""));
}
