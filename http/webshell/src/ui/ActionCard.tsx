import { MessageCircleQuestionMark, ShieldAlert } from "lucide-preact";
import type { Action, Session } from "../api/types";
import { useClient } from "../state/client";
import { Exact } from "../text/Exact";
import { Failure, Loading } from "./controls";
import { useLoaded, useTask } from "./hooks";
import { commandOf, isObject, ToolInput } from "./ToolInput";

/** The approval or question that a Turn waits for. Nothing can be answered until its whole input is shown. */
export function ActionCard({ session, actionId }: { session: Session; actionId: string }) {
  const { connection } = useClient();
  const ids = { sessionId: session.sessionId, actionId };
  const { value, error, retry } = useLoaded(() =>
    Promise.all([connection.request("actions/get", ids), connection.request("actions/input", ids)]),
  );
  if (error) return <Failure error={error} retry={retry} />;
  if (!value) return <Loading>Loading the request…</Loading>;

  const [action, { input, diffs }] = value;
  const question = action.kind === "question";
  const title = action.title === commandOf(input) ? "Run this command?" : action.title;
  return (
    <section class={`action ${action.kind}`} aria-label={question ? "Question" : "Approval"}>
      <header>
        {question ? <MessageCircleQuestionMark /> : <ShieldAlert />}
        <h2>
          <span role="alert">
            <Exact text={title} />
          </span>
        </h2>
        {!question && <span class="mono">{action.toolName}</span>}
      </header>
      {question ? (
        <Descriptions input={input} />
      ) : (
        <div class="body">
          <ToolInput input={input} diffs={diffs} />
        </div>
      )}
      {session.capabilities.answerActions ? (
        <Options action={action} />
      ) : (
        <p class="hint">Waiting for an operator to answer.</p>
      )}
    </section>
  );
}

/** What an agent says of each choice, in the form that Qwen Code's questions have. */
function Descriptions({ input }: { input: unknown }) {
  const options: unknown[] = isObject(input) && Array.isArray(input.options) ? input.options : [];
  const described = options.filter(isObject).filter(({ description }) => description);
  if (described.length === 0) return null;
  return (
    <div class="body">
      <dl class="choices">
        {described.flatMap(({ label, description }) => [
          <dt>{String(label)}</dt>,
          <dd>{String(description)}</dd>,
        ])}
      </dl>
    </div>
  );
}

function Options({ action }: { action: Action }) {
  const { connection } = useClient();
  const [busy, run] = useTask();
  const { sessionId, actionId, kind, inputRevision, policyRevision } = action;
  const answer = (optionId: string) =>
    connection.command("actions/respond", {
      sessionId,
      actionId,
      response: { kind, inputRevision, policyRevision, optionId },
    });
  return (
    <div class="buttons">
      {action.options.map(({ id, label }) => (
        <button
          class={id === "allow" ? "button primary" : "button"}
          disabled={busy || !connection.online}
          onClick={() => run(() => answer(id))}
        >
          {label}
        </button>
      ))}
    </div>
  );
}
