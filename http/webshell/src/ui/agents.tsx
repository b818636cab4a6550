/** What to tell someone who is about to prompt an agent. */

import type { Agent } from "../api/types";
import { Notice } from "./controls";

export function placeholderFor(agent?: Agent): string {
  return agent?.kind === "shell" ? "Type a command to run" : `Message ${agent?.agentId ?? ""}`;
}

/** `mode` is a Session's, which may be stricter than its agent's. */
export function UnaskedWarning({
  agent,
  mode = agent.approvalMode,
}: {
  agent: Agent;
  mode?: Agent["approvalMode"];
}) {
  if (agent.asksApproval && mode === "default") return null;
  const deeds = agent.asksApproval && mode === "auto-edit" ? "edit files" : "run commands and edit files";
  return (
    <Notice tone="warning">
      {agent.agentId} may {deeds} without asking.
    </Notice>
  );
}
