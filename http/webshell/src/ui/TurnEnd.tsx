import { GitFork } from "lucide-preact";
import { useContext } from "preact/hooks";
import type { EndBlock } from "../state/blocks";
import { describeUsage, formatUsage } from "../text/format";
import { IconButton } from "./controls";
import { OpenSession } from "./openSession";

/** Under a finished Turn: what it took, and the way to fork there. */
export function TurnEnd({ block: { turnId, usage } }: { block: EndBlock }) {
  const { fork } = useContext(OpenSession);
  return (
    <footer class="turn-end">
      {fork && <IconButton icon={GitFork} label="Fork from here" onClick={() => fork(turnId)} />}
      <span title={describeUsage(usage)}>{formatUsage(usage)}</span>
    </footer>
  );
}
