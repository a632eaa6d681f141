// An app that reaches the SDK by the ways named in its arguments, and prints one line for each.
// The tests put the SDK's version in place of `@vercel/sandbox`, and bundle it or not.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";
import { Sandbox } from "@vercel/sandbox";

const self = isMainThread ? process.argv[1] : workerData;
const credentials = (token) => ({ token, teamId: "t", projectId: "p" });

// With no variables but a token, as when they come from a file.
async function list() {
  process.env.FROM_A_FILE = "real-token";
  return (await Sandbox.list(credentials("real-token"))).sandboxes ? "reached" : "no answer";
}

const ways = {
  list,
  async run() {
    const box = await Sandbox.create({ persistent: false });
    return (await (await box.runCommand("echo", ["reached"])).stdout()).trim();
  },
  async domain() {
    const box = await Sandbox.create({ ports: [3000], persistent: false });
    const { url } = box.routes[0];
    assert.deepEqual([box.currentSession().domain(3000), box.domain(3000)], [url, url]);

    // The rest of the app is as it was. Many SDKs keep a `_client`, and wrappers pass on what they lack themselves.
    const wrapper = new Proxy({}, { get: (own, name) => (name in own ? own : { _client: "theirs" })[name] });
    assert.equal(wrapper._client, "theirs");
    assert.throws(() => Object.assign(Object.freeze({}), { _client: 1 }), TypeError);
    assert.equal(JSON.stringify(Object.assign({}, { resumePromise: 1 })), '{"resumePromise":1}');
    return "reached";
  },
  async ownFetch() {
    const { Agent, fetch } = await import("undici");
    const dispatcher = new Agent({ connect: { ca: [] } });
    await Sandbox.list({ fetch: (url, init) => fetch(url, { ...init, dispatcher }) });
    return "reached";
  },
  worker: async () => (await once(new Worker(self, { env: {}, execArgv: [], workerData: self }), "message"))[0],
  child: async () => (await text(spawn(process.execPath, [self, "list"], { env: {} }).stdout)).trim().replace("list ", ""),
  syncChild: () => String(execFileSync(process.execPath, [self, "list"], { env: {} })).trim().replace("list ", ""),
};

async function main() {
  if (!isMainThread) return parentPort.postMessage(await list());
  for (const way of process.argv.slice(2)) console.log(way, await ways[way]());
}

main();
