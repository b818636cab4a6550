/**
 * The URL's fragment: `#/sessions/ID` for a Session, with `?at=SEQUENCE&mark=WORD` for a place in it,
 * `#/search?q=TEXT&in=ID`, `#code=SECRET` for a link, or else a new Session.
 */

import { batch, signal } from "@preact/signals";
import { signIn } from "./auth";

/** A message, by the sequence at which it starts, and the words to mark in it. */
export interface Place {
  sequence: number;
  marks: string[];
}

export interface Search {
  query: string;
  sessionId?: string;
}

export const NEW_SESSION_URL = "#/";
export const openSessionId = signal<string | undefined>(undefined);
export const openPlace = signal<Place | undefined>(undefined);
export const openSearch = signal<Search | undefined>(undefined);

export function sessionUrl(sessionId: string, place?: Place): string {
  if (!place) return `#/sessions/${sessionId}`;
  const marks = place.marks.map((mark) => ["mark", mark]);
  return `#/sessions/${sessionId}?${new URLSearchParams([["at", `${place.sequence}`], ...marks])}`;
}

export function searchUrl({ query, sessionId }: Search): string {
  return `#/search?${new URLSearchParams({ q: query, ...(sessionId && { in: sessionId }) })}`;
}

export function navigate(url: string): void {
  location.hash = url;
}

/** Leaves no step in the browser's history. */
export function replaceUrl(url: string): void {
  history.replaceState(null, "", url);
  readFragment();
}

function readFragment(): void {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  if (code) {
    history.replaceState(null, "", NEW_SESSION_URL);
    void signIn(code);
  }
  const [path = "", ...rest] = location.hash.split("?");
  const params = new URLSearchParams(rest.join("?"));
  const sequence = Number(params.get("at"));
  batch(() => {
    openSessionId.value = path.match(/^#\/sessions\/([^/]+)/)?.[1];
    openPlace.value =
      Number.isSafeInteger(sequence) && sequence > 0
        ? { sequence, marks: params.getAll("mark").filter(Boolean) }
        : undefined;
    openSearch.value =
      path === "#/search"
        ? { query: params.get("q") ?? "", sessionId: params.get("in") ?? undefined }
        : undefined;
  });
}

addEventListener("hashchange", readFragment);
readFragment();
