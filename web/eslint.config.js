// The client may use only what browsers and Node share; the console is for browsers, and the tests are for Node.

import js from "@eslint/js";
import globals from "globals";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML)$/";

export default [
  { ignores: ["types"] },
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2022 },
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-syntax": ["error", { selector: `Identifier[name=${MARKUP}]`, message: "Users' text stays text." }],
    },
  },
  { files: ["src/**"], languageOptions: { globals: globals["shared-node-browser"] } },
  { files: ["console/**"], languageOptions: { globals: globals.browser } },
  { files: ["test/**"], languageOptions: { globals: globals.node } },
];
