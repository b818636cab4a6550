import type { Diff } from "../api/types";
import { Exact } from "./Exact";

const LINE_KINDS: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };

export function DiffView({ diff }: { diff: Diff }) {
  const lines = diff.patch
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\r?\n$/, "")
    .split(/\r?\n/);
  const count = (sign: string) => lines.filter((line) => line[0] === sign).length;
  return (
    <figure class="diff">
      <figcaption>
        <span class="path">
          <Exact text={diff.path} />
        </span>
        <ins>+{count("+")}</ins>
        <del>−{count("-")}</del>
      </figcaption>
      <pre>
        {lines.map((line) => (
          <div class={LINE_KINDS[line.charAt(0)]}>
            <Exact text={line || " "} />
          </div>
        ))}
      </pre>
    </figure>
  );
}
