import { Lexer, type Token } from "marked";

/** Lexes a growing text. Blocks that later text cannot change are lexed once, and keep their identity. */
export class GrowingLexer {
  #settled: Token[] = [];
  #source = ""; // of the settled blocks

  lex(text: string): Token[] {
    if (!text.startsWith(this.#source)) [this.#settled, this.#source] = [[], ""];
    const tail: Token[] = lex(text.slice(this.#source.length));
    const tokens = [...this.#settled, ...tail];
    // The last block may yet turn out to go on from the one before, as "2" does when "." follows.
    for (const token of tail.slice(0, -3)) {
      if (!text.startsWith(token.raw, this.#source.length)) break;
      this.#settled.push(token);
      this.#source += token.raw;
    }
    return tokens;
  }
}

export function lex(text: string): Token[] {
  try {
    return Lexer.lex(text, { gfm: true, breaks: true });
  } catch {
    return [{ type: "code", raw: text, text }]; // nested too deeply for the stack
  }
}
