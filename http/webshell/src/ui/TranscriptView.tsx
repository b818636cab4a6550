/**
 * The scrolling transcript. Its origin is at the bottom (see the style sheet), so the browser itself
 * keeps it at the end while text streams, and in place when older pages arrive.
 */

import { ArrowDown, MessageSquare } from "lucide-preact";
import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Session } from "../api/types";
import { isPassing } from "../state/blocks";
import { navigate, sessionUrl, type Place } from "../state/route";
import { activityOf } from "../state/sessions";
import type { Transcript } from "../state/transcript";
import { EmptyState, Failure, IconButton, Loading } from "./controls";
import { ForkDialog } from "./ForkDialog";
import { blockAt, scrollToFound } from "./Found";
import { useLoaded, useNearScreen } from "./hooks";
import { OpenSession } from "./openSession";
import { Sheets } from "./Sheets";

const AWAY = 200; // pixels from the end

interface Props {
  transcript: Transcript;
  session: Session;
  place?: Place;
}

export function TranscriptView({ transcript, session, place }: Props) {
  const all = transcript.blocks.value!;
  const [olderCursor, laterAfter] = [transcript.olderCursor.value, transcript.laterAfter.value];
  const scroller = useRef<HTMLDivElement>(null);
  const [away, setAway] = useState(false);
  const [forkAt, fork] = useState<string>();
  const running = activityOf(session) === "running" && !laterAfter;
  const last = all.at(-1);
  const blocks = useMemo(() => all.filter((block) => !isPassing(block)), [all]);

  const { decisions } = transcript;
  const shared = useMemo(() => {
    const block = place && blockAt(blocks, place);
    const found = block && { id: block.id, marks: place.marks };
    return { decisions, found, fork: session.capabilities.fork ? fork : undefined };
  }, [decisions, session.capabilities.fork]);
  useLayoutEffect(() => place && scrollToFound(scroller.current!, place.marks), []);
  useStillWhileEndGrows(scroller, laterAfter);

  return (
    <div class="transcript">
      <div
        ref={scroller}
        class="scroller"
        role="log"
        aria-label="Transcript"
        aria-busy={running}
        tabIndex={0}
        onScroll={(event) => setAway(event.currentTarget.scrollTop < -AWAY)}
      >
        <div class="column">
          {olderCursor && <More key={olderCursor} which="older" load={() => transcript.loadOlder()} />}
          <OpenSession.Provider value={shared}>
            <Sheets blocks={blocks} growing={running && last === blocks.at(-1)} />
          </OpenSession.Provider>
          {laterAfter && <More key={laterAfter} which="later" load={() => transcript.loadLater()} />}
          {running && (
            <Loading>{progressOf(session, last && isPassing(last) ? last.text : "Working…")}</Loading>
          )}
          {!session.activeTurn && blocks.length === 0 && (
            <EmptyState icon={MessageSquare} title="Nothing here yet">
              <p>Prompts and the agent's answers will appear here.</p>
            </EmptyState>
          )}
        </div>
      </div>
      {(away || laterAfter) && (
        <IconButton
          class="to-end"
          icon={ArrowDown}
          label="Go to the newest message"
          onClick={() =>
            laterAfter ? navigate(sessionUrl(session.sessionId)) : scroller.current!.scrollTo(0, 0)
          }
        />
      )}
      {forkAt && <ForkDialog session={session} turnId={forkAt} onClose={() => fork(undefined)} />}
    </div>
  );
}

function progressOf({ activeTurn, environment }: Session, otherwise: string): string {
  if (activeTurn?.status === "cancelling") return "Stopping…";
  return environment?.state === "starting" ? "Starting the agent…" : otherwise;
}

/** A later page must not move what is being read, as text that streams in at the end does. */
function useStillWhileEndGrows(scroller: { current: HTMLElement | null }, end: unknown): void {
  // Measured while rendering, which is before the page is added.
  const before = useMemo(() => {
    const sheet = [...(scroller.current?.querySelectorAll(".sheet") ?? [])].at(-1);
    return sheet && { sheet, top: sheet.getBoundingClientRect().top };
  }, [end]);
  useLayoutEffect(() => {
    if (before?.sheet.isConnected)
      scroller.current!.scrollBy(0, before.sheet.getBoundingClientRect().top - before.top);
  }, [before]);
}

interface MoreProps {
  which: "older" | "later";
  load(): Promise<void>;
}

/** Loads one page when it comes near the screen. */
function More(props: MoreProps) {
  const [near, setNear] = useState(false);
  const marker = useNearScreen(({ isIntersecting }) => isIntersecting && setNear(true), []);
  const waiting = <Loading>{`Loading ${props.which} messages…`}</Loading>;
  return (
    <div ref={marker} class="more">
      {near ? <Loader load={props.load}>{waiting}</Loader> : waiting}
    </div>
  );
}

function Loader({ load, children }: { load(): Promise<void>; children: VNode }) {
  const { error, retry } = useLoaded(load);
  return error ? <Failure error={error} retry={retry} /> : children;
}
