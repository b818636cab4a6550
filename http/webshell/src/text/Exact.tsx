const HIDDEN = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/** Text that someone must judge. Characters that could hide or reorder a part of it are spelt out. */
export function Exact({ text }: { text: string }) {
  return <>{text.split(HIDDEN).map((piece, index) => (index % 2 ? <mark>{codeOf(piece)}</mark> : piece))}</>;
}

function codeOf(character: string): string {
  return `U+${character.codePointAt(0)!.toString(16).toUpperCase().padStart(4, "0")}`;
}
