import type { RootContent } from "hast";
import { common, createLowlight } from "lowlight";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { CopyButton } from "../ui/CopyButton";

const MAX_HIGHLIGHTED = 50_000; // characters
const PIECE = /([^\n]*\n|[^\n]+){1,40}/g; // lines

const lowlight = createLowlight(common);

/** `info` is what follows the opening fence. */
export function CodeBlock({ code, info = "", growing }: { code: string; info?: string; growing?: boolean }) {
  const language = info.split(/\s/, 1)[0]!;
  // Growing code is cut up, so that a frame highlights and lays out only its end.
  const pieces = growing ? (code.match(PIECE) ?? []) : [code];
  return (
    <figure class="code">
      <figcaption>
        <span>{language}</span>
        <CopyButton text={code} label="Copy code" />
      </figcaption>
      <pre>
        {pieces.map((piece) => (
          <Highlighted code={piece} language={language} />
        ))}
      </pre>
    </figure>
  );
}

function Highlighted({ code, language }: { code: string; language: string }) {
  return useMemo(() => <code>{highlight(code, language)}</code>, [code, language]);
}

function highlight(code: string, language: string): ComponentChildren {
  if (code.length > MAX_HIGHLIGHTED || !lowlight.registered(language)) return code;
  return lowlight.highlight(language, code).children.map(span);
}

function span(node: RootContent): ComponentChildren {
  if (node.type !== "element") return "value" in node && node.value;
  return <span class={(node.properties.className as string[]).join(" ")}>{node.children.map(span)}</span>;
}
