import type { Diff } from "../api/types";
import { DiffView } from "../text/DiffView";
import { Exact } from "../text/Exact";

/** All of a tool's input: a command as it will run, changes as diffs, and the rest field by field. */
export function ToolInput({ input, diffs }: { input: unknown; diffs?: Diff[] | null }) {
  if (!diffs?.length) return <Fields input={input} />;
  return (
    <>
      {diffs.map((diff) => (
        <DiffView diff={diff} />
      ))}
      {commandOf(input) !== undefined ? (
        <Fields input={input} />
      ) : (
        input != null && (
          <details class="raw-input">
            <summary>Input</summary>
            <Fields input={input} />
          </details>
        )
      )}
    </>
  );
}

export function commandOf(input: unknown): string | undefined {
  return isObject(input) && typeof input.command === "string" ? input.command : undefined;
}

function Fields({ input }: { input: unknown }) {
  if (input == null) return null;
  if (!isObject(input)) return <pre class="input">{exactly(input)}</pre>;
  const command = commandOf(input);
  const others = Object.entries(input).filter(([name]) => name !== "command" || command === undefined);
  return (
    <>
      {command !== undefined && <pre class="input command">{exactly(command)}</pre>}
      {others.length > 0 && (
        <dl class="input">
          {others.flatMap(([name, value]) => [<dt>{exactly(name)}</dt>, <dd>{exactly(value)}</dd>])}
        </dl>
      )}
    </>
  );
}

function exactly(value: unknown) {
  return <Exact text={typeof value === "string" ? value : JSON.stringify(value, null, 2)} />;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
