import * as icons from "lucide-preact";
import type { ComponentType } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import type { Artifact, ToolCall } from "../api/types";
import type { ToolBlock } from "../state/blocks";
import { useClient } from "../state/client";
import { sessionUrl } from "../state/route";
import { activityOf } from "../state/sessions";
import { formatBytes } from "../text/format";
import { Terminal } from "../text/Terminal";
import { Spinner } from "./controls";
import { downloadArtifact } from "./download";
import { useTask } from "./hooks";
import { OpenSession } from "./openSession";
import { commandOf, ToolInput } from "./ToolInput";

const FITS_TITLE = /^[ -~]{0,60}$/;

const KIND_ICONS = new Map<string | undefined, icons.LucideIcon>([
  ["execute", icons.SquareTerminal],
  ["read", icons.FileText],
  ["edit", icons.FilePen],
  ["delete", icons.FileX],
  ["move", icons.FileInput],
  ["search", icons.Search],
  ["fetch", icons.Globe],
  ["think", icons.Lightbulb],
]);

export function ToolCard({ block }: { block: ToolBlock }) {
  const { call, status } = block;
  const [chosen, choose] = useState<boolean>();
  const Icon = call.childSessionId ? icons.Bot : (KIND_ICONS.get(call.toolKind) ?? icons.Wrench);
  const command = commandOf(call.input);
  const title = call.title ?? command ?? call.name ?? "Tool";
  const output = call.output ?? call.result?.preview?.text;
  const waiting = isWaiting(block);
  // What a tool only read is noise until asked for. What waits for approval is shown there.
  const noteworthy = status === "failed" || (!waiting && (command !== undefined || !!call.diffs));
  const open = chosen ?? noteworthy;
  const commandIsTitle = title === command && FITS_TITLE.test(title);
  const input = commandIsTitle ? withoutCommand(call.input!) : call.input;
  return (
    <section class="tool" aria-label={`Tool: ${title}`}>
      <button class="head" aria-expanded={open} onClick={() => choose(!open)}>
        <Icon />
        <span class={title === command ? "title mono" : "title"} data-whole={open && commandIsTitle}>
          {title}
        </span>
        <Status block={block} />
        <icons.ChevronRight class="chevron" />
      </button>
      {open && (
        <div class="body">
          <ToolInput input={input} diffs={call.diffs} />
          {output && <Terminal output={output} />}
          <Footer call={call} />
        </div>
      )}
      <Decided block={block} />
      {call.childSessionId && <Child sessionId={call.childSessionId} running={status === "in_progress"} />}
    </section>
  );
}

function Decided({ block: { turnId, call } }: { block: ToolBlock }) {
  const decision = useContext(OpenSession).decisions?.of(turnId, call.toolCallId);
  if (!decision) return null;
  const { option, decidedBy } = decision;
  const [Icon, deed] = option.id === "deny" ? [icons.ShieldX, "Denied"] : [icons.ShieldCheck, "Allowed"];
  return (
    <p class="aside">
      <Icon /> {["Allow", "Deny"].includes(option.label) ? deed : `“${option.label}” chosen`} by {decidedBy}
    </p>
  );
}

function Child({ sessionId, running }: { sessionId: string; running: boolean }) {
  const { sessions } = useClient();
  const child = sessions.known.value.get(sessionId);
  useEffect(() => void (running && !child && sessions.refresh(sessionId)), []);
  return (
    <a class="aside" href={sessionUrl(sessionId)}>
      <icons.CornerDownRight /> Open the child Session
      {child && activityOf(child) === "blocked" && <span class="badge warning">Needs approval</span>}
    </a>
  );
}

function withoutCommand(input: object): object {
  return Object.fromEntries(Object.entries(input).filter(([name]) => name !== "command"));
}

function isWaiting({ status, call }: ToolBlock): boolean {
  return status === "in_progress" && call.status === "pending";
}

function Status({ block }: { block: ToolBlock }) {
  const [tone, Icon, label] = statusOf(block);
  return (
    <span class={`status ${tone}`}>
      <Icon /> {label}
    </span>
  );
}

function statusOf(block: ToolBlock): [tone: string, icon: ComponentType, label: string] {
  const { status, call } = block;
  const exitCode = call.exitCode ?? call.result?.exit_code;
  const exit = exitCode != null && `Exit ${exitCode}`;
  if (isWaiting(block)) return ["", icons.Clock, "Waiting"];
  if (status === "in_progress") return ["", Spinner, "Running"];
  if (status === "cancelled") return ["", icons.Ban, "Cancelled"];
  if (status === "failed" || exitCode) return ["error", icons.X, exit || "Failed"];
  return ["success", icons.Check, exit || "Done"];
}

function Footer({ call: { truncated, result } }: { call: ToolCall }) {
  const artifacts = result?.artifacts.filter((artifact) => artifact.byte_length > 0) ?? [];
  const partial = result?.upstream_truncated || result?.capture_status === "partial";
  const note = partial ? "Only part of the output was kept." : truncated && "Shortened here.";
  if (!note && artifacts.length === 0) return null;
  return (
    <footer>
      <span>{note}</span>
      {artifacts.map((artifact) => (
        <DownloadButton artifact={artifact} />
      ))}
    </footer>
  );
}

function DownloadButton({ artifact }: { artifact: Artifact }) {
  const { connection } = useClient();
  const [busy, run] = useTask();
  return (
    <button
      class="link"
      aria-label={`Download ${artifact.stream_role}`}
      disabled={busy}
      onClick={() => run(() => downloadArtifact(connection, artifact))}
    >
      <icons.Download /> {artifact.stream_role} · {formatBytes(artifact.byte_length)}
    </button>
  );
}
