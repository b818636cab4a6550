/**
 * The scrolling transcript. Its origin is at the bottom (see the style sheet), so the browser itself
 * keeps it at the end while text streams, and in place when older pages arrive.
 */

import { ArrowDown, MessageSquare } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import type { Session } from "../api/types";
import { activityOf } from "../state/sessions";
import type { Transcript } from "../state/transcript";
import { EmptyState, Failure, IconButton, Loading } from "./controls";
import { useLoaded, useNearScreen } from "./hooks";
import { Sheets } from "./Sheets";

const AWAY = 200; // pixels from the end
const LOADING_OLDER = "Loading older messages…";

export function TranscriptView({ transcript, session }: { transcript: Transcript; session: Session }) {
  const blocks = transcript.blocks.value!;
  const olderCursor = transcript.olderCursor.value;
  const scroller = useRef<HTMLDivElement>(null);
  const [away, setAway] = useState(false);
  const activity = activityOf(session);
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
          {olderCursor && <Older key={olderCursor} transcript={transcript} />}
          <Sheets blocks={blocks} growing={activity === "running"} />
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

/** Loads one older page when it comes near the screen. */
function Older({ transcript }: { transcript: Transcript }) {
  const [near, setNear] = useState(false);
  const marker = useNearScreen(({ isIntersecting }) => isIntersecting && setNear(true), []);
  return (
    <div ref={marker} class="older">
      {near ? <OlderLoader transcript={transcript} /> : <Loading>{LOADING_OLDER}</Loading>}
    </div>
  );
}

function OlderLoader({ transcript }: { transcript: Transcript }) {
  const { error, retry } = useLoaded(() => transcript.loadOlder());
  return error ? <Failure error={error} retry={retry} /> : <Loading>{LOADING_OLDER}</Loading>;
}
