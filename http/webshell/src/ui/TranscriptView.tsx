/**
 * The scrolling transcript. Its origin is at the bottom (see the style sheet), so the browser itself
 * keeps it at the end while text streams, and in place when older pages arrive.
 */

import { ArrowDown, MessageSquare } from "lucide-preact";
import type { RefObject } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Session } from "../api/types";
import type { Block } from "../state/blocks";
import { activityOf } from "../state/sessions";
import type { Transcript } from "../state/transcript";
import { BlockView } from "./BlockView";
import { EmptyState, Failure, IconButton, Loading } from "./controls";

const SHEET_SIZE = 32;
const AWAY = 200; // pixels from the end
const PRELOAD = "150%";

export function TranscriptView({ transcript, session }: { transcript: Transcript; session: Session }) {
  const blocks = transcript.blocks.value!;
  const olderCursor = transcript.olderCursor.value;
  const scroller = useRef<HTMLDivElement>(null);
  const [away, setAway] = useState(false);
  const activity = activityOf(session);
  const growing = activity === "running" ? blocks.at(-1) : undefined;
  return (
    <div class="transcript">
      <div
        ref={scroller}
        class="scroller"
        role="log"
        aria-label="Transcript"
        aria-busy={activity === "running"}
        tabIndex={0}
        onScroll={(event) => setAway(event.currentTarget.scrollTop < -AWAY)}
      >
        <div class="column">
          {olderCursor && <Older key={olderCursor} transcript={transcript} scroller={scroller} />}
          {useSheets(blocks).map(([number, sheet]) => (
            <Sheet key={number} blocks={sheet} growing={sheet.at(-1) === growing} />
          ))}
          {activity === "running" && <Loading>{progressOf(session)}</Loading>}
          {!session.activeTurn && (
            <EmptyState icon={MessageSquare} title="Nothing here yet">
              <p>Prompts and the agent's answers will appear here.</p>
            </EmptyState>
          )}
        </div>
      </div>
      {away && (
        <IconButton
          class="to-end"
          icon={ArrowDown}
          label="Go to the newest message"
          onClick={() => scroller.current!.scrollTo(0, 0)}
        />
      )}
    </div>
  );
}

function progressOf({ activeTurn, environment }: Session): string {
  if (activeTurn?.status === "cancelling") return "Stopping…";
  return environment?.state === "starting" ? "Starting the agent…" : "Working…";
}

/**
 * Blocks in sheets, so that a frame redraws one sheet and the browser skips those off screen.
 * They are counted from the first Block ever shown, so that older pages do not move the rest.
 */
function useSheets(blocks: Block[]): [number, Block[]][] {
  const origin = (useRef<number>(undefined).current ??= blocks[0]?.sequence) ?? 0;
  const offset = blocks.findIndex((block) => block.sequence >= origin);
  return [...Map.groupBy(blocks, (_, index) => Math.floor((index - offset) / SHEET_SIZE))];
}

function Sheet({ blocks, growing }: { blocks: Block[]; growing: boolean }) {
  return useMemo(
    () => (
      <div class="sheet">
        {blocks.map((block) => (
          <BlockView key={block.id} block={block} growing={growing && block === blocks.at(-1)} />
        ))}
      </div>
    ),
    [growing, ...blocks],
  );
}

/** Loads one older page when it comes near the screen. */
function Older({
  transcript,
  scroller,
}: {
  transcript: Transcript;
  scroller: RefObject<HTMLElement | null>;
}) {
  const marker = useRef<HTMLDivElement>(null);
  const [error, setError] = useState<unknown>(undefined);
  useEffect(() => {
    if (error) return;
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        transcript.loadOlder().catch(setError);
      },
      { root: scroller.current, rootMargin: PRELOAD },
    );
    observer.observe(marker.current!);
    return () => observer.disconnect();
  }, [error]);
  return (
    <div ref={marker} class="older">
      {error ? (
        <Failure error={error} retry={() => setError(undefined)} />
      ) : (
        <Loading>Loading older messages…</Loading>
      )}
    </div>
  );
}
