/** Short names for the types that `npm run check` generates from the server's OpenAPI document. */

import type { components, paths } from "./openapi";

type Schemas = components["schemas"];

export type Action = Schemas["ShellAction"];
export type ActionInput = Schemas["ActionInput"];
export type Agent = Schemas["ShellAgent"];
export type Artifact = Schemas["Artifact"];
export type ClientMessage = Schemas["SocketClientMessage"];
export type Decision = Schemas["ShellDecision"];
export type Diff = Schemas["Diff"];
export type ErrorDetails = Schemas["Error"];
export type Event = Schemas["ShellEvent"];
export type Hit = Schemas["ShellSearchHit"];
export type Identity = Schemas["Ready"];
export type Issued = Schemas["Issued"];
export type Item = Schemas["ShellItem"];
export type ListChange = Schemas["Sessions"];
export type QueuedInput = Schemas["ShellQueuedInput"];
export type ServerMessage = Schemas["SocketServerMessage"];
export type Session = Schemas["ShellSession"];
export type Usage = Schemas["ShellUsage"];
export type Workspace = Schemas["ShellWorkspace"];

type Prefix = "/api/agent/web-shell/v1/";
type Routes = { [P in keyof paths as P extends `${Prefix}${infer M}` ? M : never]: paths[P]["post"] };
type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type Responses<M extends Method> = Routes[M]["responses"];

/** A WebShell route, as the WebSocket names it. */
export type Method = keyof Routes;
export type Params<M extends Method> = Json<Routes[M]["requestBody"]>;
export type Result<M extends Method> = Json<Responses<M>[keyof Responses<M> & (200 | 201 | 202)]>;

/** A method that changes something, and so takes an idempotency key. */
export type Command = { [M in Method]: Params<M> extends { idempotencyKey: string } ? M : never }[Method];

/** A tool Item's attributes, which OpenAPI leaves open. */
export interface ToolCall {
  toolCallId?: string;
  name?: string;
  title?: string;
  toolKind?: string;
  status?: string;
  input?: unknown;
  output?: string;
  diffs?: Diff[];
  exitCode?: number;
  truncated?: boolean;
  childSessionId?: string;
  result?: Schemas["ToolResult"];
}
