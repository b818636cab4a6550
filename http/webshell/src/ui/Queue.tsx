import { ListOrdered, Pause, Play, X } from "lucide-preact";
import { useEffect, useState } from "preact/hooks";
import type { QueuedInput, Session } from "../api/types";
import { useClient } from "../state/client";
import { Failure, IconButton } from "./controls";
import { useTask } from "./hooks";

const MAX_SHOWN = 2000; // characters of an entry

/** The prompts that wait for their Turn. It is read again whenever `version` changes. */
export function Queue({ session, version }: { session: Session; version: number }) {
  const { connection } = useClient();
  const { sessionId, capabilities } = session;
  const { length, paused } = session.queue!;
  const [{ entries = [], error }, setRead] = useState<{ entries?: QueuedInput[]; error?: unknown }>({});
  const [busy, run] = useTask();
  function read() {
    let current = true;
    connection.request("queue/query", { sessionId }).then(
      ({ data }) => current && setRead({ entries: data }),
      (error) => current && setRead({ error }),
    );
    return () => void (current = false);
  }
  useEffect(read, [version, length]);

  const disabled = busy || !connection.online;
  const me = connection.identity.value?.actor;
  if (error) return <Failure error={error} retry={read} />;
  return (
    <section class="queue" aria-label="Queue" data-paused={paused}>
      <header>
        {paused ? <Pause /> : <ListOrdered />}
        <h2>{paused ? `Paused, with ${length} waiting` : `${length} queued`}</h2>
        {paused && capabilities.workspaceTurns && (
          <button
            class="link"
            disabled={disabled}
            onClick={() => run(() => connection.command("queue/resume", { sessionId }))}
          >
            <Play /> Resume
          </button>
        )}
      </header>
      <ol>
        {entries.map(({ turnId, actor, input }) => {
          const text = input.map(({ text }) => text.slice(0, MAX_SHOWN)).join("\n");
          return (
            <li key={turnId}>
              <span title={text}>{text}</span>
              {actor !== me && <small>{actor}</small>}
              {capabilities.cancel && (
                <IconButton
                  icon={X}
                  label="Withdraw"
                  disabled={disabled}
                  onClick={() => run(() => connection.command("queue/withdraw", { sessionId, turnId }))}
                />
              )}
            </li>
          );
        })}
      </ol>
    </section>
  );
}
