/** The URL's fragment: `#/sessions/ID` for a Session, `#code=SECRET` for a link, else a new Session. */

import { signal } from "@preact/signals";
import { signIn } from "./auth";

export const NEW_SESSION_URL = "#/";
export const openSessionId = signal<string | undefined>(undefined);

export function sessionUrl(sessionId: string): string {
  return `#/sessions/${sessionId}`;
}

export function navigate(url: string): void {
  location.hash = url;
}

function readFragment(): void {
  const code = location.hash.match(/^#code=(.+)/)?.[1];
  if (code) {
    history.replaceState(null, "", NEW_SESSION_URL);
    void signIn(code);
  }
  openSessionId.value = location.hash.match(/^#\/sessions\/([^/]+)/)?.[1];
}

addEventListener("hashchange", readFragment);
readFragment();
