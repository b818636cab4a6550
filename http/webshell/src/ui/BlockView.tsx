import { ChevronRight } from "lucide-preact";
import { useContext, useMemo, useState } from "preact/hooks";
import type { Block } from "../state/blocks";
import { Markdown } from "../text/Markdown";
import { Notice } from "./controls";
import { Found } from "./Found";
import { OpenSession } from "./openSession";
import { ToolCard } from "./ToolCard";
import { TurnEnd } from "./TurnEnd";

// In characters. Laying out more than this at once would stall the page.
const MAX_FORMATTED = 200_000;
const EXCERPT = 10_000;

export function BlockView({ block, growing }: { block: Block; growing: boolean }) {
  const { found } = useContext(OpenSession);
  const marks = found?.id === block.id ? found.marks : undefined;
  const shown = useMemo(() => view(block, growing, marks), [block, growing, marks]);
  return marks ? <Found marks={marks}>{shown}</Found> : shown;
}

function view(block: Block, growing: boolean, marks?: string[]) {
  switch (block.type) {
    case "input_text":
      return (
        <article class="prompt" aria-label="Prompt">
          {block.text.length > MAX_FORMATTED ? <Excerpt text={block.text} marks={marks} /> : block.text}
        </article>
      );
    case "output_text":
      return (
        <article class="answer" aria-label="Answer">
          <Prose text={block.text} growing={growing} marks={marks} />
        </article>
      );
    case "reasoning":
      return <Reasoning text={block.text} growing={growing} />;
    case "tool":
      return <ToolCard block={block} />;
    case "end":
      return <TurnEnd block={block} />;
    case "notice":
      return <Notice tone={block.tone}>{block.text}</Notice>;
  }
}

interface TextProps {
  text: string;
  growing: boolean;
  marks?: string[];
}

function Prose({ text, growing, marks }: TextProps) {
  return text.length > MAX_FORMATTED ? (
    <Excerpt text={text} marks={marks} />
  ) : (
    <Markdown text={text} growing={growing} />
  );
}

/** The end, or where the last of `marks` to appear does so. */
function Excerpt({ text, marks = [] }: { text: string; marks?: string[] }) {
  const at = Math.max(-1, ...marks.map((mark) => text.indexOf(mark)));
  const excerpt = at < 0 ? text.slice(-EXCERPT) : text.slice(Math.max(0, at - EXCERPT / 2), at + EXCERPT / 2);
  const [whole, setWhole] = useState(false);
  return (
    <>
      {!whole && (
        <Notice tone="quiet">
          This is {at < 0 ? "the end" : "part"} of a long message.{" "}
          <button class="link" onClick={() => setWhole(true)}>
            Show all {text.length.toLocaleString()} characters
          </button>
        </Notice>
      )}
      <div class="verbatim">{whole ? text : excerpt}</div>
    </>
  );
}

function Reasoning({ text, growing }: TextProps) {
  const [open, setOpen] = useState(false);
  return (
    <details class="reasoning" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <ChevronRight class="chevron" />
        {growing ? "Thinking…" : "Reasoning"}
        {!open && <span class="gist">{text.trimStart().slice(0, 200)}</span>}
      </summary>
      {open && <Prose text={text} growing={growing} />}
    </details>
  );
}
