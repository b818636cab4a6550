/** The message that a search has led to. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Block, TextBlock } from "../state/blocks";
import type { Place } from "../state/route";

const MAX_RANGES = 200; // of one word

/** Of the Parts of the message at `place`, the one that holds most of the words. */
export function blockAt(blocks: Block[], { sequence, marks }: Place): Block | undefined {
  const first = blocks.find((block): block is TextBlock => block.sequence === sequence && "itemId" in block);
  const parts = blocks.filter(
    (block): block is TextBlock =>
      "itemId" in block && block.itemId === first?.itemId && block.type !== "reasoning",
  );
  const score = ({ text }: TextBlock) => marks.filter((mark) => text.includes(mark)).length;
  return parts.sort((a, b) => score(b) - score(a))[0];
}

/** Marks the words without touching the elements. The transcript scrolls to it: see `scrollToFound`. */
export function Found({ marks, children }: { marks: string[]; children: ComponentChildren }) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    CSS.highlights?.set("found", new Highlight(...marks.flatMap((mark) => rangesOf(element.current!, mark))));
    return () => void CSS.highlights?.delete("found");
  });
  return (
    <div ref={element} class="found" aria-current="true">
      {children}
    </div>
  );
}

/** To the rarest of the words, which is the likeliest to be where the snippet was. */
export function scrollToFound(scroller: HTMLElement, marks: string[]): void {
  const found = scroller.querySelector(".found");
  if (!found) return;
  const ranges = marks.map((mark) => rangesOf(found, mark)).filter(({ length }) => length > 0);
  const target = ranges.sort((a, b) => a.length - b.length)[0]?.[0] ?? found;
  const { top, height } = scroller.getBoundingClientRect();
  scroller.scrollBy(0, target.getBoundingClientRect().top - top - height / 3);
}

function rangesOf(element: Element, mark: string): Range[] {
  const ranges: Range[] = [];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode() as Text | null);) {
    for (let at = -1; ranges.length < MAX_RANGES && (at = node.data.indexOf(mark, at + 1)) >= 0;) {
      const range = new Range();
      range.setStart(node, at);
      range.setEnd(node, at + mark.length);
      ranges.push(range);
    }
  }
  return ranges;
}
