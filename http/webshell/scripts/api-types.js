// Writes the API's types, from the OpenAPI document of the server in this repository.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const PRINT_DOCUMENT = `
import json
from greenroom_http.openapi import build_document
from greenroom_http.routes import ROUTES
print(json.dumps(build_document(ROUTES, "/")))
`;

const python = process.env.PYTHON || "../../.venv/bin/python";
const document = JSON.parse(execFileSync(python, ["-c", PRINT_DOCUMENT], { maxBuffer: Infinity }));
const types = await openapiTS(document, { defaultNonNullable: false, emptyObjectsUnknown: true });
writeFileSync("src/api/openapi.d.ts", astToString(types));
