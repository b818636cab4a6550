import { ChevronRight } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import type { Block } from "../state/blocks";
import { Markdown } from "../text/Markdown";
import { Notice } from "./controls";
import { ToolCard } from "./ToolCard";

// In characters. Laying out more than this at once would stall the page.
const MAX_FORMATTED = 200_000;
const EXCERPT = 10_000;

export function BlockView({ block, growing }: { block: Block; growing: boolean }) {
  return useMemo(() => view(block, growing), [block, growing]);
}

function view(block: Block, growing: boolean) {
  switch (block.type) {
    case "input_text":
      return (
        <article class="prompt" aria-label="Prompt">
          {block.text.length > MAX_FORMATTED ? <Excerpt text={block.text} /> : block.text}
        </article>
      );
    case "output_text":
      return (
        <article class="answer" aria-label="Answer">
          <Prose text={block.text} growing={growing} />
        </article>
      );
    case "reasoning":
      return <Reasoning text={block.text} growing={growing} />;
    case "tool":
      return <ToolCard block={block} />;
    case "notice":
      return <Notice tone={block.tone}>{block.text}</Notice>;
  }
}

interface TextProps {
  text: string;
  growing: boolean;
}

function Prose({ text, growing }: TextProps) {
  return text.length > MAX_FORMATTED ? <Excerpt text={text} /> : <Markdown text={text} growing={growing} />;
}

function Excerpt({ text }: { text: string }) {
  const [whole, setWhole] = useState(false);
  return (
    <>
      {!whole && (
        <Notice tone="quiet">
          This is the end of a long message.{" "}
          <button class="link" onClick={() => setWhole(true)}>
            Show all {text.length.toLocaleString()} characters
          </button>
        </Notice>
      )}
      <div class="verbatim">{whole ? text : text.slice(-EXCERPT)}</div>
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
