import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { "no-unused-vars": ["error", { args: "none" }] },
  },
  { files: ["**/page/*.js"], languageOptions: { globals: globals.browser } },
];
