import { useSignalEffect } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { signingIn, token } from "../state/auth";
import { ClientContext, openClient } from "../state/client";
import { navigate, openPlace, openSearch, openSessionId, searchUrl } from "../state/route";
import { activityOf, titleOf, type SessionList } from "../state/sessions";
import { useOpened } from "./hooks";
import { NewSession } from "./NewSession";
import { SearchPage } from "./SearchPage";
import { SessionPage } from "./SessionPage";
import { drawerOpen, Sidebar } from "./Sidebar";
import { SignIn } from "./SignIn";
import { Toast } from "./Toast";

export function App() {
  return (
    <>
      {token.value && !signingIn.value ? <SignedIn key={token.value} /> : <SignIn />}
      <Toast />
    </>
  );
}

function SignedIn() {
  const client = useOpened(() => openClient(token.value));
  const [sessionId, place, search] = [openSessionId.value, openPlace.value, openSearch.value];
  useSearchShortcut();
  useDocumentTitle(client.sessions);
  return (
    <ClientContext.Provider value={client}>
      <Sidebar />
      <main inert={drawerOpen.value}>
        {sessionId ? (
          <SessionPage key={`${sessionId} ${place?.sequence}`} sessionId={sessionId} place={place} />
        ) : search ? (
          <SearchPage {...search} />
        ) : (
          <NewSession />
        )}
      </main>
    </ClientContext.Provider>
  );
}

function useSearchShortcut(): void {
  useEffect(() => {
    function onKeyDown(event: KeyboardEvent) {
      if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (openSearch.peek()) document.querySelector<HTMLInputElement>(".search input")!.select();
      else navigate(searchUrl({ query: "" }));
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
}

/** The open Session's title, after the number of Sessions that wait for an answer. */
function useDocumentTitle(sessions: SessionList): void {
  useSignalEffect(() => {
    const known = sessions.known.value;
    const open = known.get(openSessionId.value ?? "");
    const blocked = [...known.values()].filter((session) => activityOf(session) === "blocked").length;
    document.title = `${blocked ? `(${blocked}) ` : ""}${open ? `${titleOf(open)} · ` : ""}Greenroom`;
    return () => void (document.title = "Greenroom");
  });
}
