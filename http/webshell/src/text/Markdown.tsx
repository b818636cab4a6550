/** Markdown becomes elements directly, never an HTML string. HTML in it is text, and images are links. */

import { decodeHTMLStrict } from "entities/decode";
import type { MarkedToken, Token, Tokens } from "marked";
import { h, type ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { CodeBlock } from "./CodeBlock";
import { GrowingLexer, lex } from "./lexer";

export function Markdown({ text, growing }: { text: string; growing: boolean }) {
  const lexer = useMemo(() => new GrowingLexer(), []);
  // Whole text is lexed whole, because a link may be defined after its use.
  const tokens = useMemo(() => (growing ? lexer.lex(text) : lex(text)), [text, growing]);
  return (
    <div class="markdown">
      {tokens.map((token) =>
        growing && token === tokens.at(-1) && token.type === "code" ? (
          <CodeBlock code={token.text} info={token.lang} growing />
        ) : (
          <Memoized token={token} inputs={[token.raw, growing]} />
        ),
      )}
    </div>
  );
}

function Memoized({ token, inputs }: { token: Token; inputs: unknown[] }) {
  return useMemo(() => <>{element(token as MarkedToken)}</>, inputs);
}

function elements(tokens: Token[]): ComponentChildren {
  return (tokens as MarkedToken[]).map(element);
}

function element(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "paragraph":
      return <p>{elements(token.tokens)}</p>;
    case "heading": // below the page's own h1
      return h(`h${Math.min(token.depth + 1, 6)}`, null, elements(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, elements(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "list":
      return list(token);
    case "list_item":
      return <li>{elements(token.tokens)}</li>;
    case "checkbox":
      return <input type="checkbox" checked={token.checked} disabled aria-label="Done" />;
    case "table":
      return table(token);
    case "code":
      return <CodeBlock code={token.text} info={token.lang} />;
    case "codespan":
      return <code>{token.text}</code>;
    case "link":
      return link(token.href, elements(token.tokens));
    case "image":
      return link(token.href, `Image: ${token.text || token.href}`);
    case "text":
      return token.tokens ? elements(token.tokens) : decodeHTMLStrict(token.text);
    case "escape":
      return token.text;
    case "html":
      if (token.block) return <p class="verbatim">{token.text.trimEnd()}</p>;
      return /^<br ?\/?>$/.test(token.text) ? <br /> : token.text; // a table cell has no other line break
    case "space":
    case "def":
      return null;
  }
}

function link(href: string, label: ComponentChildren): ComponentChildren {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return label;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
}

function list({ ordered, start, items, loose }: Tokens.List): ComponentChildren {
  const members = items.map((item) => <Memoized token={item} inputs={[item.raw, loose]} />);
  return ordered ? <ol start={+start}>{members}</ol> : <ul>{members}</ul>;
}

function table({ header, rows }: Tokens.Table): ComponentChildren {
  const row = (cells: Tokens.TableCell[]) => (
    <tr>
      {cells.map((c) => h(c.header ? "th" : "td", { style: { textAlign: c.align } }, elements(c.tokens)))}
    </tr>
  );
  return (
    <div class="table">
      <table>
        <thead>{row(header)}</thead>
        <tbody>{rows.map(row)}</tbody>
      </table>
    </div>
  );
}
