import { Bot, ChevronDown, Folder, type LucideIcon } from "lucide-preact";
import type { Connection } from "../api/connection";
import type { Agent, Result, Workspace } from "../api/types";
import { useClient } from "../state/client";
import { navigate, sessionUrl } from "../state/route";
import { stored } from "../state/stored";
import { titleFrom } from "../text/format";
import { placeholderFor, UnaskedWarning } from "./agents";
import { Composer } from "./Composer";
import { EmptyState, Failure, Loading, Logo } from "./controls";
import { useLoaded } from "./hooks";
import { TopBar } from "./TopBar";

const NO_WORKSPACE = "(none)"; // no Workspace can have this id

const lastAgent = stored("agent");
const lastWorkspace = stored("workspace");

interface Choices {
  agents: Agent[];
  workspaces: Workspace[];
  defaultWorkspaceId?: string;
}

export function NewSession() {
  const { connection } = useClient();
  const { value: choices, error, retry } = useLoaded(() => loadChoices(connection));
  return (
    <>
      <TopBar title="New Session" />
      <div class="new-session column">
        {error ? (
          <Failure error={error} retry={retry} />
        ) : !choices ? (
          <Loading>Loading agents…</Loading>
        ) : choices.agents.length === 0 ? (
          <EmptyState icon={Bot} title="No agent is offered to you">
            <p>
              You can read the Sessions that are shared with you. To start your own, ask the administrator to
              add an agent to <code>greenroom.toml</code>.
            </p>
          </EmptyState>
        ) : (
          <Form {...choices} />
        )}
      </div>
    </>
  );
}

function Form({ agents, workspaces, defaultWorkspaceId }: Choices) {
  const { connection } = useClient();
  const agent =
    agents.find(({ agentId }) => agentId === lastAgent.value) ??
    agents.find(({ kind }) => kind !== "shell") ??
    agents[0]!;
  const wanted = lastWorkspace.value || defaultWorkspaceId;
  const workspaceId = workspaces.find((workspace) => workspace.workspaceId === wanted)?.workspaceId;

  async function create(text: string) {
    const { sessionId } = await connection.command("sessions/create", {
      agentId: agent.agentId,
      title: titleFrom(text),
      input: [{ type: "input_text", text }],
      workspace: workspaceId ? { workspaceId } : undefined,
    });
    navigate(sessionUrl(sessionId));
  }

  return (
    <>
      <Logo />
      <h2>What shall we work on?</h2>
      <Composer draftId="new" placeholder={placeholderFor(agent)} send={create}>
        <div class="pickers">
          <Picker
            icon={Bot}
            label="Agent"
            value={agent.agentId}
            options={agents.map(({ agentId }) => [agentId, agentId])}
            onPick={(id) => (lastAgent.value = id)}
          />
          <Picker
            icon={Folder}
            label="Workspace"
            value={workspaceId ?? NO_WORKSPACE}
            options={[
              ...workspaces.map((w): Option => [w.workspaceId, w.displayName]),
              [NO_WORKSPACE, "No Workspace"],
            ]}
            onPick={(id) => (lastWorkspace.value = id)}
          />
        </div>
      </Composer>
      <p class="hint">
        {workspaceId
          ? "Everyone with a role on this Workspace can read the Session."
          : "The Session is private, and works in a scratch directory of its own."}
      </p>
      <UnaskedWarning agent={agent} />
    </>
  );
}

type Option = [value: string, label: string];

interface PickerProps {
  icon: LucideIcon;
  label: string;
  value: string;
  options: Option[];
  onPick(value: string): void;
}

function Picker({ icon: Icon, label, value, options, onPick }: PickerProps) {
  return (
    <label class="picker" title={label}>
      <Icon />
      <select aria-label={label} value={value} onChange={(event) => onPick(event.currentTarget.value)}>
        {options.map(([value, label]) => (
          <option value={value}>{label}</option>
        ))}
      </select>
      <ChevronDown />
    </label>
  );
}

async function loadChoices(connection: Connection): Promise<Choices> {
  const { data: agents } = await connection.request("agents/query", {});
  const workspaces: Workspace[] = [];
  for (let cursor: string | null = null; ;) {
    const page: Result<"workspaces/query"> = await connection.request("workspaces/query", { cursor });
    workspaces.push(...page.data.filter((workspace) => workspace.canCreateSession));
    cursor = page.nextCursor;
    if (!cursor) return { agents, workspaces, defaultWorkspaceId: page.defaultWorkspace?.workspaceId };
  }
}
