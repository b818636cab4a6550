import { useSignalEffect } from "@preact/signals";
import { signingIn, token } from "../state/auth";
import { ClientContext, openClient } from "../state/client";
import { openSessionId } from "../state/route";
import { activityOf, titleOf, type SessionList } from "../state/sessions";
import { useOpened } from "./hooks";
import { NewSession } from "./NewSession";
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
  const sessionId = openSessionId.value;
  useDocumentTitle(client.sessions);
  return (
    <ClientContext.Provider value={client}>
      <Sidebar />
      <main inert={drawerOpen.value}>
        {sessionId ? <SessionPage key={sessionId} sessionId={sessionId} /> : <NewSession />}
      </main>
    </ClientContext.Provider>
  );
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
