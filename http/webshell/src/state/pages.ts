/** Reads a page of a Session's Items into Blocks, even when its one Item is too large for a page. */

import type { Connection } from "../api/connection";
import { isRefusal } from "../api/errors";
import type { ErrorDetails } from "../api/types";
import type { Blocks } from "./blocks";

const EVENTS_PER_PAGE = 1000;

/** Backward from a cursor, a sequence or the newest Item; or forward from a sequence. */
export type Start =
  { cursor?: string | null; throughSequence?: number } | { afterSequence: number; limit: number };

export interface Page {
  olderCursor: string | null;
  /** In the direction that was read. */
  hasMore: boolean;
  coveredSequence: number;
  /** Where the page's first and last Items start, and whether a Turn starts on the page. */
  firstSequence: number;
  lastSequence: number;
  startsTurn: boolean;
}

export async function readPage(
  connection: Connection,
  sessionId: string,
  start: Start,
  blocks: Blocks,
): Promise<Page> {
  try {
    const page = await ("afterSequence" in start
      ? connection.request("transcript/later/query", { sessionId, ...start })
      : connection.request("transcript/query", { sessionId, ...start }));
    page.items.forEach((item) => blocks.addItem(item));
    page.events.forEach((event) => blocks.addEvent(event));
    return {
      olderCursor: page.olderCursor,
      hasMore: page.hasMore,
      coveredSequence: page.coveredSequence,
      firstSequence: page.items[0]?.firstSequence ?? 0,
      lastSequence: page.items.at(-1)?.firstSequence ?? 0,
      startsTurn: page.items.some((item) => item.role === "user"),
    };
  } catch (error) {
    if (!isRefusal(error, "message_page_too_large")) throw error;
    const { details } = error;
    await readFromLog(connection, sessionId, details, blocks);
    return {
      olderCursor: details.next_cursor!,
      hasMore: true,
      coveredSequence: details.covered_sequence!,
      firstSequence: details.first_sequence!,
      lastSequence: details.first_sequence!,
      startsTurn: false,
    };
  }
}

async function readFromLog(connection: Connection, sessionId: string, item: ErrorDetails, blocks: Blocks) {
  const [first, last] = [item.first_sequence!, item.last_sequence!];
  for (let afterSequence = first - 1; afterSequence < last;) {
    const limit = Math.min(EVENTS_PER_PAGE, last - afterSequence);
    const { data } = await connection.request("events/query", {
      sessionId,
      afterSequence,
      limit,
      belowFloor: true,
    });
    // Events without an Item, such as a retraction, can change this one too.
    data.filter(({ itemId }) => !itemId || itemId === item.item_id).forEach((e) => blocks.addEvent(e));
    afterSequence = data.at(-1)?.sequence ?? last;
  }
}
