// With `node --import`, makes every import of @ai-sdk/harness, those of its adapters included, give 1.0.122.
// The ACP adapter is 1.0.38, so it keeps the one helper whose arguments have changed since: `writeSkills`.
import assert from "node:assert/strict";
import { registerHooks } from "node:module";

const from = (name) => `from ${JSON.stringify(import.meta.resolve(name))};`;
const utils = `export * ${from("harness-122/utils")} export { writeSkills } ${from("@ai-sdk/harness/utils")}`;

registerHooks({
  resolve(specifier, context, next) {
    if (specifier === "@ai-sdk/harness/utils") return next(`data:text/javascript,${encodeURIComponent(utils)}`, context);
    return next(specifier.replace(/^@ai-sdk\/harness(?=\/|$)/, "harness-122"), context);
  },
});
assert.match(import.meta.resolve("@ai-sdk/harness/agent"), /harness-122/);
