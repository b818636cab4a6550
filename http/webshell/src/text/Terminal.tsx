import Anser from "anser";
import { useMemo } from "preact/hooks";

// Titles, links and the like. Anser drops the other codes that are not colours.
const OPERATING_SYSTEM_COMMAND = /\x1b\][^\x07\x1b]*(\x07|\x1b\\)?/g;

/** A command's output, with its colours, scrolled to its end. */
export function Terminal({ output }: { output: string }) {
  const spans = useMemo(
    () =>
      Anser.ansiToJson(lastDrawn(output), { use_classes: true, remove_empty: true }).map(
        ({ content, fg, decorations }) => (
          <span class={[fg?.replace("bright-", ""), ...decorations.map((d) => `ansi-${d}`)].join(" ")}>
            {content}
          </span>
        ),
      ),
    [output],
  );
  return (
    <div class="terminal" role="group" aria-label="Output">
      <pre>{spans}</pre>
    </div>
  );
}

/** A progress bar draws its line again after each carriage return. */
function lastDrawn(output: string): string {
  return output
    .replace(OPERATING_SYSTEM_COMMAND, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
}
