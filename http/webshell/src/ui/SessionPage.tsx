import { CornerLeftUp, GitFork, SearchX } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import { isRefusal } from "../api/errors";
import type { Session } from "../api/types";
import { useClient } from "../state/client";
import { navigate, NEW_SESSION_URL, sessionUrl, type Place } from "../state/route";
import { activityOf, titleOf } from "../state/sessions";
import { Transcript } from "../state/transcript";
import { describeUsage, formatUsage } from "../text/format";
import { ActionCard } from "./ActionCard";
import { placeholderFor, UnaskedWarning } from "./agents";
import { Composer } from "./Composer";
import { EmptyState, Failure, Loading, Notice } from "./controls";
import { useLoaded, useOpened } from "./hooks";
import { Queue } from "./Queue";
import { SessionMenu } from "./SessionMenu";
import { TopBar } from "./TopBar";
import { TranscriptView } from "./TranscriptView";

export function SessionPage({ sessionId, place }: { sessionId: string; place?: Place }) {
  const { connection, sessions } = useClient();
  const [attempt, setAttempt] = useState(0);
  const refresh = () => sessions.refresh(sessionId);
  const transcript = useOpened(
    () => new Transcript(connection, sessionId, place?.sequence, refresh),
    [attempt],
  );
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
      <TopBar title={titleOf(session)} subtitle={<Subtitle session={session} />}>
        <Origin session={session} />
        <SessionMenu session={session} />
      </TopBar>
      <TranscriptView transcript={transcript} session={session} place={place} />
      <Dock session={session} transcript={transcript} />
    </>
  );
}

function Subtitle({ session }: { session: Session }) {
  const { usage } = session;
  const used = formatUsage(usage);
  return (
    <>
      {settingOf(session)}
      {used && <span title={describeUsage(usage)}> · {used}</span>}
    </>
  );
}

function Origin({ session: { parentSessionId, forkedFrom } }: { session: Session }) {
  const [sessionId, Icon, label] = parentSessionId
    ? [parentSessionId, CornerLeftUp, "Parent Session"]
    : [forkedFrom?.sessionId, GitFork, "Original Session"];
  if (!sessionId) return null;
  return (
    <a class="button origin" href={sessionUrl(sessionId)} aria-label={label} title={label}>
      <Icon /> <span>{label}</span>
    </a>
  );
}

function settingOf({ agentId, workspace }: Session): string {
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
function Dock({ session, transcript }: { session: Session; transcript: Transcript }) {
  const { connection } = useClient();
  const { sessionId, agentId, activeTurn: turn, capabilities } = session;
  const agents = useLoaded(() => connection.request("agents/query", {})).value?.data;
  const agent = agents?.find((agent) => agent.agentId === agentId);
  const canStop = turn && capabilities.cancel && activityOf(session) !== "idle";

  async function send(text: string) {
    const input = [{ type: "input_text" as const, text }];
    await connection.command("turns/submit", { sessionId, input, queue: activityOf(session) !== "idle" });
    if (transcript.laterAfter.peek()) setTimeout(navigate, 0, sessionUrl(sessionId)); // once the draft is cleared
  }

  return (
    <div class="dock column">
      {turn?.pendingActionId && (
        <ActionCard key={turn.pendingActionId} session={session} actionId={turn.pendingActionId} />
      )}
      {session.queue && <Queue session={session} version={transcript.queueVersion.value} />}
      {session.status === "failed" && (
        <Notice tone="error">This Session keeps failing. The server's log says why.</Notice>
      )}
      {capabilities.workspaceTurns || canStop ? (
        <>
          {agent && <UnaskedWarning agent={agent} mode={session.approvalMode} />}
          <Composer
            draftId={sessionId}
            placeholder={canStop ? "Queue the next prompt" : placeholderFor(agent)}
            send={capabilities.workspaceTurns ? send : undefined}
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
