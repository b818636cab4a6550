/** Blocks in sheets, so that a frame redraws one sheet, and a long transcript keeps few of them in the page. */

import { useMemo, useRef, useState } from "preact/hooks";
import type { Block } from "../state/blocks";
import { BlockView } from "./BlockView";
import { useNearScreen } from "./hooks";

const SHEET_SIZE = 32;
const MAX_KEPT = 500; // Blocks. Up to here all stay in the page, where the browser's search finds them.

/** With `growing`, the last Block is still being written. */
export function Sheets({ blocks, growing }: { blocks: Block[]; growing: boolean }) {
  // Counted from the first Block ever shown, so that older pages do not move the rest between sheets.
  const origin = (useRef<number>(undefined).current ??= blocks[0]?.sequence) ?? 0;
  const offset = blocks.findIndex((block) => block.sequence >= origin);
  const sheets = [];
  for (
    let number = Math.floor(-offset / SHEET_SIZE);
    offset + number * SHEET_SIZE < blocks.length;
    number++
  ) {
    const end = offset + (number + 1) * SHEET_SIZE;
    const last = end >= blocks.length;
    sheets.push(
      <Sheet
        key={number}
        blocks={blocks.slice(Math.max(end - SHEET_SIZE, 0), end)}
        growing={growing && last}
        kept={last || blocks.length <= MAX_KEPT}
      />,
    );
  }
  return <>{sheets}</>;
}

function Sheet({ blocks, growing, kept }: { blocks: Block[]; growing: boolean; kept: boolean }) {
  const [farHeight, setFarHeight] = useState<number>();
  const element = useNearScreen(
    ({ isIntersecting, boundingClientRect }) =>
      setFarHeight(isIntersecting ? undefined : boundingClientRect.height),
    [kept],
  );
  const height = kept ? undefined : farHeight;
  return useMemo(
    () => (
      <div ref={element} class="sheet" style={{ height: height && `${height}px` }}>
        {!height &&
          blocks.map((block) => (
            <BlockView key={block.id} block={block} growing={growing && block === blocks.at(-1)} />
          ))}
      </div>
    ),
    [height, growing, ...blocks],
  );
}
