import { createRequire } from "node:module";

// The rules lie beside the linter, which comes with Emscripten.
const { configs } = createRequire(process.argv[1])("@eslint/js");

// The type checker knows each file's globals.
export default [configs.recommended, { rules: { "no-undef": "off" } }];
