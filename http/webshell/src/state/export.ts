/** A whole Session as a Markdown file. */

import type { Connection } from "../api/connection";
import type { Session } from "../api/types";
import { Blocks, isPassing, type Block } from "./blocks";
import { readPage } from "./pages";
import { titleOf } from "./sessions";

export async function exportSession(connection: Connection, session: Session): Promise<File> {
  const { sessionId } = session;
  // An export's first page waits until the Items hold all that has happened.
  await connection.request("sessions/export/query", { sessionId, limit: 1 });
  const blocks = new Blocks();
  let cursor: string | null = null;
  do cursor = (await readPage(connection, sessionId, { cursor }, blocks)).olderCursor;
  while (cursor);
  const sections = [
    `# ${titleOf(session)}`,
    ...blocks.inOrder().flatMap((b) => markdownOf(b, session.agentId)),
  ];
  return new File([sections.join("\n\n"), "\n"], `${titleOf(session)}.md`, { type: "text/markdown" });
}

function markdownOf(block: Block, agentId: string): string | [] {
  switch (block.type) {
    case "input_text":
      return `## Prompt\n\n${block.text}\n\n## ${agentId}`;
    case "output_text":
      return block.text;
    case "end":
      return [];
    case "reasoning":
    case "notice":
      if (isPassing(block)) return [];
      return block.text.replace(/^/gm, "> ");
    case "tool": {
      const { name, title, input, diffs = [], output } = block.call;
      const texts = [JSON.stringify(input, null, 2), ...diffs.map(({ patch }) => patch), output];
      const heading = `### ${title ?? name ?? "Tool"} (${block.status})`;
      return [heading, ...texts.flatMap((text) => (text ? fenced(text) : []))].join("\n\n");
    }
  }
}

function fenced(text: string): string {
  let fence = "```";
  while (text.includes(fence)) fence += fence;
  return `${fence}\n${text.trimEnd()}\n${fence}`;
}
