// Bundles the web shell into the folder given, by default the one that the server serves.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "../greenroom_http/shell/static";

const { metafile } = await build({
  entryPoints: { shell: "src/main.tsx", index: "src/index.html", icon: "src/icon.svg" },
  loader: { ".html": "copy", ".svg": "copy" },
  target: ["chrome123", "firefox125", "safari17.5"],
  format: "esm",
  bundle: true,
  minify: true,
  metafile: true,
  legalComments: "none",
  outdir,
});

// A wheel carries these libraries, so it carries their licences.
const libraries = new Set(
  Object.keys(metafile.inputs).flatMap((path) => path.match(/.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
);
const licences = [...libraries].sort().flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => /^licen[cs]e/i.test(name))
    .map((name) => `${folder.split("node_modules/").pop()}\n\n${readFileSync(`${folder}/${name}`, "utf8")}`),
);
writeFileSync(`${outdir}/licences.txt`, licences.join(`\n${"-".repeat(80)}\n`));
