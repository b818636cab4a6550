import type { RootContent } from "hast";
import { common, createLowlight } from "lowlight";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { CopyButton } from "../ui/CopyButton";

const MAX_HIGHLIGHTED = 50_000; // characters

const lowlight = createLowlight(common);

export function CodeBlock({ code, language = "" }: { code: string; language?: string }) {
  const highlighted = useMemo(() => highlight(code, language), [code, language]);
  return (
    <figure class="code">
      <figcaption>
        <span>{language}</span>
        <CopyButton text={code} label="Copy code" />
      </figcaption>
      <pre>
        <code>{highlighted}</code>
      </pre>
    </figure>
  );
}

function highlight(code: string, language: string): ComponentChildren {
  if (code.length > MAX_HIGHLIGHTED || !lowlight.registered(language)) return code;
  return lowlight.highlight(language, code).children.map(span);
}

function span(node: RootContent): ComponentChildren {
  if (node.type !== "element") return "value" in node && node.value;
  return <span class={(node.properties.className as string[]).join(" ")}>{node.children.map(span)}</span>;
}
