/**
 * The fold from Items and events to the Blocks that are shown. It does no I/O.
 *
 * Each Block knows the last sequence that it holds, so pages and events may overlap in any way
 * and nothing is doubled.
 */

import type { Event, Item, ToolCall, Usage } from "../api/types";

interface Span {
  id: string;
  sequence: number;
  through: number;
}

export interface TextBlock extends Span {
  type: Item["content"][number]["type"];
  itemId: string;
  text: string;
}

export interface ToolBlock extends Span {
  type: "tool";
  turnId: string;
  status: Item["status"];
  call: ToolCall;
}

export interface NoticeBlock extends Span {
  type: "notice";
  tone: "quiet" | "warning" | "error";
  text: string;
  code?: unknown;
}

export interface EndBlock extends Span {
  type: "end";
  turnId: string;
  usage: Partial<Usage>;
}

export type Block = TextBlock | ToolBlock | NoticeBlock | EndBlock;

/** A notice that says what the Turn waits for, and so is out of date once anything follows it. */
export function isPassing(block: Block): block is NoticeBlock & { code: string } {
  return block.type === "notice" && block.code === "model_retry";
}

const TURN_ENDINGS: Record<string, Item["status"]> = {
  "turn.completed": "completed",
  "turn.failed": "failed",
  "turn.cancelled": "cancelled",
};

const TOOL_STATUSES = new Map<string | undefined, Item["status"]>([
  ["completed", "completed"],
  ["success", "completed"],
  ["failed", "failed"],
  ["cancelled", "cancelled"],
]);

export class Blocks {
  readonly #byId = new Map<string, Block>();
  readonly #startedAt = new Map<string | null | undefined, number>(); // by Turn

  inOrder(): Block[] {
    return [...this.#byId.values()].sort((a, b) => a.sequence - b.sequence);
  }

  addItem(item: Item): void {
    if (item.type === "tool_call") {
      const { itemId: id, firstSequence: sequence, lastSequence: through, turnId, status } = item;
      this.#put({ type: "tool", id, sequence, through, turnId, status, call: item.attributes });
    }
    for (const { partId: id, type, text, firstSequence: sequence, lastSequence: through } of item.content) {
      this.#put({ type, id, itemId: item.itemId, sequence, through, text });
    }
  }

  addEvent(event: Event): void {
    const { sequence, data } = event;
    switch (event.type) {
      case "turn.accepted":
        return (data.input as { text: string }[]).forEach(({ text }, index) => {
          const id = `part_${event.turnId}_input_${index}`;
          this.#put({ type: "input_text", id, itemId: event.itemId!, sequence, through: sequence, text });
        });
      case "turn.started":
        return void this.#startedAt.set(event.turnId, event.createdAt);
      case "item.output_text.delta":
        return this.#appendText("output_text", event);
      case "item.reasoning.delta":
        return this.#appendText("reasoning", event);
      case "item.tool_call.updated":
      case "item.tool_result.updated":
        return this.#updateTool(event);
      case "stream.reconciled":
        return this.#withdraw(data.fromSequence as number, data.throughSequence as number);
    }
    const [tone, text] = noticeFor(event) ?? [];
    const span = { id: `notice_${sequence}`, sequence, through: sequence };
    if (tone && text) this.#put({ type: "notice", ...span, tone, text, code: data.code });
    const ending = TURN_ENDINGS[event.type];
    if (ending) this.#settle(event, ending);
  }

  #put(block: Block): void {
    if (block.through > (this.#byId.get(block.id)?.through ?? 0)) this.#byId.set(block.id, block);
  }

  #appendText(type: TextBlock["type"], { contentPartId, itemId, sequence, data }: Event): void {
    const id = contentPartId!;
    const block = (this.#byId.get(id) as TextBlock | undefined) ?? {
      type,
      id,
      itemId: itemId!,
      sequence,
      text: "",
    };
    this.#put({ ...block, through: sequence, text: block.text + data.text });
  }

  #updateTool({ type, itemId, turnId, sequence, data }: Event): void {
    const block = this.#byId.get(itemId!) as ToolBlock | undefined;
    // A result may follow its Turn's end, for an Item on a page that is not loaded. That page will have it.
    if (!block && type === "item.tool_result.updated") return;
    if (block?.call.result && revisionOf(data) <= revisionOf(block.call)) return;
    const call: ToolCall = { ...block?.call, ...data };
    this.#put({
      type: "tool",
      id: itemId!,
      turnId: turnId!,
      sequence: block?.sequence ?? sequence,
      through: sequence,
      status: TOOL_STATUSES.get(call.status?.toLowerCase()) ?? "in_progress",
      call,
    });
  }

  #settle({ turnId, sequence, createdAt, data }: Event, status: Item["status"]): void {
    for (const block of this.#byId.values()) {
      if (block.type === "tool" && block.turnId === turnId && block.status === "in_progress") {
        this.#put({ ...block, status, through: sequence });
      }
    }
    const startedAt = this.#startedAt.get(turnId);
    const usage = data.usage ?? { durationMs: startedAt && createdAt - startedAt };
    this.#put({ type: "end", id: `end_${turnId}`, turnId: turnId!, sequence, through: sequence, usage });
  }

  /** Takes text and reasoning only. */
  #withdraw(from: number, through: number): void {
    for (const { id, type, sequence } of this.#byId.values()) {
      const said = type === "output_text" || type === "reasoning";
      if (said && from <= sequence && sequence <= through) this.#byId.delete(id);
    }
  }
}

function revisionOf(call: ToolCall): number {
  return call.result?.projection_revision ?? 0;
}

function noticeFor({ type, data }: Event): [NoticeBlock["tone"], string] | undefined {
  switch (type) {
    case "agent.notice":
      if (data.code === "child_waiting") return undefined; // its tool call says so, for as long as it is true
      return [data.code === "turn_resumed" ? "quiet" : "warning", String(data.message)];
    case "queue.updated":
      if (data.change !== "refused") return undefined;
      return ["warning", "A queued prompt was dropped, since its sender may no longer send it."];
    case "turn.failed":
    case "session.failed":
      return ["error", String(data.message)];
    case "environment.failed":
      return ["error", `The agent could not start (${data.code}).`];
    case "turn.cancelled":
      return ["quiet", "Stopped"];
    case "turn.completed":
      if (!data.stopReason || data.stopReason === "end_turn") return undefined;
      return ["warning", `The agent stopped early: ${String(data.stopReason).replaceAll("_", " ")}.`];
  }
}
