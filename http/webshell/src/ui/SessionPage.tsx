import { SearchX } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { isRefusal } from "../api/errors";
import type { Session } from "../api/types";
import { useClient } from "../state/client";
import { NEW_SESSION_URL } from "../state/route";
import { activityOf, titleOf } from "../state/sessions";
import { Transcript } from "../state/transcript";
import { ActionCard } from "./ActionCard";
import { placeholderFor, UnaskedWarning } from "./agents";
import { Composer } from "./Composer";
import { EmptyState, Failure, Loading, Notice } from "./controls";
import { useLoaded, useOpened } from "./hooks";
import { SessionMenu } from "./SessionMenu";
import { TopBar } from "./TopBar";
import { TranscriptView } from "./TranscriptView";

export function SessionPage({ sessionId }: { sessionId: string }) {
  const { connection, sessions } = useClient();
  const [attempt, setAttempt] = useState(0);
  const refresh = () => sessions.refresh(sessionId);
  const transcript = useOpened(() => new Transcript(connection, sessionId, refresh), [attempt]);
  const failure = transcript.failure.value;
  useEffect(refresh, [attempt, failure]);
  const session = sessions.known.value.get(sessionId);

  if (isRefusal(failure, "session_not_found")) return <Missing />;
  if (failure || !session || !transcript.blocks.value) {
    return (
      <>
        <TopBar title={session ? titleOf(session) : "Session"} />
        <div class="centered column">
          {failure ? (
            <Failure error={failure} retry={() => setAttempt(attempt + 1)} />
          ) : (
            <Loading>Loading the Session…</Loading>
          )}
        </div>
      </>
    );
  }
  return (
    <>
      <TopBar title={titleOf(session)} subtitle={subtitleOf(session)}>
        <SessionMenu session={session} />
      </TopBar>
      <TranscriptView transcript={transcript} session={session} />
      <Dock session={session} />
    </>
  );
}

function subtitleOf({ agentId, workspace }: Session): string {
  if (!workspace) return agentId;
  const { workspaceId, cwdRelative } = workspace;
  return `${agentId} in ${cwdRelative === "." ? workspaceId : `${workspaceId}/${cwdRelative}`}`;
}

function Missing() {
  return (
    <>
      <TopBar title="Session" />
      <div class="centered column">
        <EmptyState icon={SearchX} title="This Session is not available">
          <p>It was deleted, or you may not read it. Its Workspace's owner can give you a role.</p>
          <a class="button" href={NEW_SESSION_URL}>
            Start a new Session
          </a>
        </EmptyState>
      </div>
    </>
  );
}

/** What the viewer can do next, under the transcript. */
function Dock({ session }: { session: Session }) {
  const { connection } = useClient();
  const { sessionId, agentId, activeTurn: turn, capabilities } = session;
  const agents = useLoaded(() => connection.request("agents/query", {})).value?.data;
  const agent = agents?.find((agent) => agent.agentId === agentId);
  const canStop = turn && capabilities.cancel && activityOf(session) !== "idle";
  return (
    <div class="dock column">
      {turn?.pendingActionId && (
        <ActionCard key={turn.pendingActionId} session={session} actionId={turn.pendingActionId} />
      )}
      {session.status === "failed" && (
        <Notice tone="error">This Session keeps failing. The server's log says why.</Notice>
      )}
      {capabilities.workspaceTurns || canStop ? (
        <>
          {agent && <UnaskedWarning agent={agent} mode={session.approvalMode} />}
          <Composer
            draftId={sessionId}
            placeholder={placeholderFor(agent)}
            send={(text) =>
              connection.command("turns/submit", { sessionId, input: [{ type: "input_text", text }] })
            }
            stop={
              canStop
                ? () => connection.command("turns/cancel", { sessionId, turnId: turn.turnId })
                : undefined
            }
          />
        </>
      ) : (
        <p class="hint">{whyReadOnly(session)}</p>
      )}
    </div>
  );
}

function whyReadOnly({ status, capabilities }: Session): string {
  if (status === "closed" || status === "archived")
    return `This Session is ${status}. Start a new one to go on.`;
  if (capabilities.cancel)
    return "This Session's agent or Workspace is not offered to you. Start a new Session.";
  return "You can read this Session. To take part, ask its Workspace's owner for the operator role.";
}
