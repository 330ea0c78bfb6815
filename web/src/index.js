// The package's public surface. What is not exported here may change in any release.

export { Client } from "./client.js";
export { RinggateError } from "./error.js";
export * from "./types.js";
