import { useState } from "preact/hooks";
import type { Session } from "../api/types";
import { useClient } from "../state/client";
import { navigate, sessionUrl } from "../state/route";
import { titleOf } from "../state/sessions";
import { titleFrom } from "../text/format";
import { UnaskedWarning } from "./agents";
import { Failure, Notice } from "./controls";
import { Dialog } from "./Dialog";
import { useLoaded } from "./hooks";

export function ForkDialog({
  session,
  turnId,
  onClose,
}: {
  session: Session;
  turnId: string;
  onClose(): void;
}) {
  const { connection } = useClient();
  const { value, error, retry } = useLoaded(() => connection.request("agents/query", {}));
  const [picked, pick] = useState(session.agentId);
  const agent = value?.data.find(({ agentId }) => agentId === picked) ?? value?.data[0];

  async function fork(form: FormData) {
    const { sessionId } = await connection.command("sessions/fork", {
      sessionId: session.sessionId,
      turnId,
      agentId: agent?.agentId,
      title: String(form.get("title")),
    });
    navigate(sessionUrl(sessionId));
  }

  return (
    <Dialog title="Fork from here" verb="Fork" onConfirm={fork} onClose={onClose}>
      <p>A new Session starts with the history up to the end of this Turn.</p>
      <label class="field">
        Title
        <input
          name="title"
          defaultValue={titleFrom(`Fork of ${titleOf(session).replace(/^Fork of /, "")}`)}
          maxLength={256}
          autocomplete="off"
        />
      </label>
      {error ? (
        <Failure error={error} retry={retry} />
      ) : (
        <label class="field">
          Agent
          <select value={agent?.agentId} onChange={(event) => pick(event.currentTarget.value)}>
            {value?.data.map(({ agentId }) => (
              <option value={agentId}>{agentId}</option>
            ))}
          </select>
        </label>
      )}
      <Notice tone="warning">
        Files are not rewound.{" "}
        {session.workspace
          ? "The fork shares the Workspace's files, as they are now."
          : "The fork starts with an empty scratch directory."}
      </Notice>
      {agent && agent.agentId !== session.agentId && <UnaskedWarning agent={agent} />}
    </Dialog>
  );
}
