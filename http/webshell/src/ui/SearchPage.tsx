import { Bot, Search as SearchIcon, SearchX, TextSearch, User, X } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import type { Hit } from "../api/types";
import { useClient } from "../state/client";
import { replaceUrl, searchUrl, sessionUrl, type Search } from "../state/route";
import { piecesOf, Results } from "../state/search";
import { titleOf } from "../state/sessions";
import { formatMoment } from "../text/format";
import { EmptyState, Failure, IconButton, Loading } from "./controls";
import { useOpened } from "./hooks";
import { TopBar } from "./TopBar";

const MAX_QUERY = 512;

export function SearchPage({ query, sessionId }: Search) {
  const field = useRef<HTMLInputElement>(null);
  const within = useClient().sessions.known.value.get(sessionId ?? "");
  useEffect(() => field.current!.select(), []);
  return (
    <>
      <TopBar title="Search" />
      <div class="search" onKeyDown={moveFocus}>
        <div class="column">
          <div role="search">
            <label>
              <SearchIcon />
              <input
                ref={field}
                type="search"
                aria-label="Search messages"
                placeholder="Search messages"
                maxLength={MAX_QUERY}
                value={query}
                onInput={(event) => replaceUrl(searchUrl({ query: event.currentTarget.value, sessionId }))}
              />
            </label>
            {sessionId && (
              <span class="scope">
                <span>Only in {within ? titleOf(within) : "one Session"}</span>
                <IconButton
                  icon={X}
                  label="Search all Sessions"
                  onClick={() => replaceUrl(searchUrl({ query }))}
                />
              </span>
            )}
          </div>
          {query.trim() ? (
            <Hits query={query.trim()} sessionId={sessionId} />
          ) : (
            <EmptyState icon={TextSearch} title="Find a prompt or an answer">
              <p>Type a few words, or part of a name from code.</p>
            </EmptyState>
          )}
        </div>
      </div>
    </>
  );
}

/** The arrow keys go through the field and the hits. Enter in the field opens the first hit. */
function moveFocus(event: KeyboardEvent): void {
  const stops = [
    ...(event.currentTarget as Element).querySelectorAll<HTMLElement>("input, [aria-busy=false] a"),
  ];
  const at = stops.indexOf(event.target as HTMLElement);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (event.key === "Enter" && at === 0) stops[1]?.click();
  if (!step) return;
  event.preventDefault();
  stops[at + step]?.focus();
}

function Hits({ query, sessionId }: Search) {
  const { connection } = useClient();
  const results = useOpened(() => new Results(connection, query, sessionId), [query, sessionId]);
  const [loading, failure, more] = [results.loading.value, results.failure.value, results.cursor.value];
  // The last query's hits stay until the new ones are in, so that typing does not flicker.
  const shown = useRef<Hit[]>([]);
  const hits = (shown.current = results.hits.value ?? (failure ? [] : shown.current));
  const loadMore = () => results.loadMore();
  return (
    <>
      <ol aria-label="Results" aria-busy={!results.hits.value}>
        {hits.map((hit) => (
          <HitLink key={`${hit.sessionId} ${hit.itemId}`} hit={hit} />
        ))}
      </ol>
      {failure ? (
        <Failure error={failure} retry={loadMore} />
      ) : more ? (
        <button class="button" disabled={loading} onClick={loadMore}>
          Show more
        </button>
      ) : hits.length > 0 ? null : loading ? (
        <Loading>Searching…</Loading>
      ) : (
        <div role="status">
          <EmptyState icon={SearchX} title="No message matches">
            <p>A message must hold every word, whole. It is found once its Turn has ended.</p>
          </EmptyState>
        </div>
      )}
    </>
  );
}

function HitLink({ hit }: { hit: Hit }) {
  const pieces = piecesOf(hit);
  const marks = [...new Set(pieces.filter((_, index) => index % 2))];
  const [Icon, kind] = hit.role === "user" ? [User, "Prompt"] : [Bot, "Answer"];
  return (
    <li>
      <a href={sessionUrl(hit.sessionId, { sequence: hit.firstSequence, marks })}>
        <header>
          <strong>{titleOf({ title: hit.sessionTitle })}</strong>
          <Icon /> {kind} · <time>{formatMoment(hit.createdAt)}</time>
        </header>
        <p>{pieces.map((piece, index) => (index % 2 ? <mark>{piece}</mark> : piece))}</p>
      </a>
    </li>
  );
}
